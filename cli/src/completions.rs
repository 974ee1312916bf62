use crate::output::print_with;

/// Prints a shell's completions.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(reelproof completions bash)
  reelproof completions zsh >~/.zfunc/_reelproof
  reelproof completions fish >~/.config/fish/completions/reelproof.fish")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut command: clap::Command) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "reelproof", &mut script);
        print_with(|out| out.write_all(&script))
    }
}

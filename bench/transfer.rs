//! `transfer up|down URI FOLDER` moves a folder as a checkpoint is moved. See `transfer.py`.

use reelproof_spec::{Common, Reason, Result};
use reelproof_store::{Access, Commit, Secrets};

fn main() -> Result<()> {
    let [_, way, uri, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err(Reason::InvalidSpec.because("usage: transfer up|down URI FOLDER"));
    };
    let place = Access::new(&Common::default(), Secrets::Environment).open(&uri.as_str().into())?;
    match (way.as_str(), Commit::find(&place)?) {
        ("up", None) => Commit::write(&place, folder.as_ref(), Default::default()).map(drop),
        ("down", Some(commit)) => commit.download(folder.as_ref(), |_| true),
        _ => Err(Reason::InvalidSpec.because("go up to a new URI, or down from one that is there")),
    }
}

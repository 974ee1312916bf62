/// The parts of `OWNER/NAME[@REVISION][/PATH]`, with `datasets/` before it for a data set.
#[derive(Debug, PartialEq)]
pub struct HubAddress<'a> {
    pub dataset: bool,
    pub owner: &'a str,
    pub name: &'a str,
    pub revision: &'a str,
    pub path: &'a str,
}

impl<'a> HubAddress<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (dataset, text) = text.strip_prefix("datasets/").map_or((false, text), |rest| (true, rest));
        let (owner, rest) = text.split_once('/')?;
        let (repository, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (name, revision) = repository.split_once('@').unwrap_or((repository, "main"));
        let plain = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let inside = path.split('/').all(|part| part != "..") && !path.starts_with('/');
        ([owner, name, revision].into_iter().all(plain) && inside).then_some(Self {
            dataset,
            owner,
            name,
            revision,
            path,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::HubAddress;

    #[test]
    fn addresses_are_split_and_never_leave_the_cache() {
        let expected = HubAddress { dataset: true, owner: "o", name: "n.1", revision: "v2", path: "a/b c.json" };
        assert_eq!(HubAddress::parse("datasets/o/n.1@v2/a/b c.json"), Some(expected));
        assert_eq!(HubAddress::parse("o/n").map(|address| address.revision), Some("main"));
        for bad in ["n", "o/", "../n", "o/n@..", "o/n/../x", "o/n//etc", "o/n?x"] {
            assert_eq!(HubAddress::parse(bad), None, "{bad}");
        }
    }
}

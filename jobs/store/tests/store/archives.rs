//! Archives as the usual programs write them.

use std::path::Path;
use std::process::Command;

use rand::{Rng, SeedableRng};
use reelproof_spec::{Reason, Result};
use reelproof_store::{Archives, Cache, Packed, Place};

fn shell(folder: &Path, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap().success(), "{script}");
}

fn read(root: &Place, path: &str) -> Result<Option<Vec<u8>>> {
    match Archives::below(root.clone()).find(path)? {
        // A worker has only what was pinned.
        Some((found, Packed::File(stamp))) => {
            root.join(&found).read(Some(&serde_json::from_value(serde_json::json!(stamp)).unwrap())).map(Some)
        }
        _ => Ok(None),
    }
}

pub fn check(root: &Place) {
    let (scratch, mut noise) = (tempfile::tempdir().unwrap(), vec![0; 17 << 20]);
    let (folder, long) = (scratch.path(), format!("clips/{} ü.mp4", "x".repeat(120)));
    rand::rngs::StdRng::seed_from_u64(1).fill_bytes(&mut noise);
    shell(folder, "mkdir -p clips/frames && ln -s /etc/hostname clips/link.mp4 && echo 1 >clips/frames/1.png");
    std::fs::write(folder.join("clips/big.mp4"), &noise).unwrap();
    std::fs::write(folder.join(&long), "text ".repeat(999)).unwrap();
    shell(
        folder,
        "zip -qry a.zip clips; zip -qry0 b.zip clips; tar --sort=name -cf c.tar ./clips; gzip -1 <c.tar >d.tar.gz",
    );
    shell(folder, "(head -c 9999 c.tar | gzip; tail -c +10000 c.tar | gzip -1; head -c 999 /dev/zero) >e.tgz");
    for name in ["a.zip", "b.zip", "c.tar", "d.tar.gz", "e.tgz"] {
        let (own, stem) = (root.join(&name[..1]), &name[..1]);
        own.join(&format!("set/{name}")).upload(&folder.join(name)).unwrap();
        let text = Some("text ".repeat(999).into_bytes());
        for path in [format!("set/{long}"), format!("set/{stem}/{long}"), format!("set/{name}/{long}")] {
            assert_eq!(read(&own, &path).unwrap(), text, "{path}");
        }
        let archive = own.join("set").join(name);
        assert!(read(&archive, "clips/big.mp4").unwrap().is_some_and(|bytes| bytes == noise), "{name}");
        assert_eq!([read(&archive, "clips/link.mp4"), read(&own, "clips/big.mp4")], [Ok(None), Ok(None)]);
        let frames = Archives::below(archive).find("clips/frames").unwrap();
        assert!(matches!(frames, Some((_, Packed::Folder(files))) if files.len() == 1));
    }

    shell(
        folder,
        "cd clips; zip -q0 ../one.zip x*; cd ..; sed 's/text text/test text/' one.zip >two.zip; head -c 9999999 d.tar.gz >cut.tgz",
    );
    // Noise is stored as it is, so a changed byte still inflates.
    let whole = std::fs::read(folder.join("d.tar.gz")).unwrap();
    let (mut changed, place) = (whole.clone(), whole.windows(8).position(|bytes| bytes == &noise[1 << 20..][..8]));
    changed[place.unwrap()] ^= 1;
    std::fs::write(folder.join("changed.tgz"), changed).unwrap();
    std::fs::write(folder.join("no-end.tgz"), &whole[..whole.len() - 6]).unwrap();
    for name in ["one.zip", "two.zip", "cut.tgz", "changed.tgz", "no-end.tgz"] {
        root.join(name).upload(&folder.join(name)).unwrap();
    }
    let name = &long["clips/".len()..];
    let damaged = ["two.zip", "cut.tgz", "changed.tgz", "no-end.tgz"].map(|name| (root.join(name), "is damaged"));
    for (place, words) in [(root.clone(), "may be one.zip/")].into_iter().chain(damaged) {
        let failure = read(&place, name).unwrap_err();
        assert!(failure.reason == Reason::InvalidData && failure.message.contains(words), "{failure}");
    }
    fetched_files_are_cached_within_a_bound(&root.join("one.zip"), name, folder);
}

fn fetched_files_are_cached_within_a_bound(archive: &Place, name: &str, scratch: &Path) {
    let folder = scratch.join("cache");
    let cached = |index: usize| {
        let copy = archive.parent().join(&format!("copy-{index}.zip")).cached_in(Cache::new(folder.clone(), 20_000));
        copy.upload(&scratch.join("one.zip")).unwrap();
        let Some((path, Packed::File(stamp))) = Archives::below(copy.clone()).find(name).unwrap() else { panic!() };
        let first = copy.join(&path).read(Some(&stamp)).unwrap();
        copy.delete().unwrap();
        (copy.join(&path).fetch(Some(&stamp)).unwrap(), first)
    };
    let held = Vec::from_iter((0..8).map(cached));
    assert!(folder.read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum::<u64>() <= 20_000);
    assert!(
        held.iter().all(|(file, first)| std::fs::read(file.path()).unwrap() == *first),
        "eviction spares a file in use"
    );
}

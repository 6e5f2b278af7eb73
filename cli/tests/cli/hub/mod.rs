//! Models by their id.

mod faults;
mod publishing;
mod server;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use self::server::{Answer, COMMIT, Ending, Request, Server, TOKEN, blob_name};
use crate::support::{Folder, INDEX, SHARDS};

const QUANTIZE: &str = "quantize owner/name out --scheme mxfp4 --force";
const TEMPLATE: &str = "additional_chat_templates/my template.jinja";
const CACHE: &str = "home/hub/models--owner--name";

/// Where another cache holds the model, whose output therefore names the same source.
fn downloaded() -> String {
    format!("downloaded/models--owner--name/snapshots/{COMMIT}")
}

/// A folder whose commands use a Hub that has its `model` as `owner/name`.
fn with_hub() -> (Folder, Server) {
    let mut folder = Folder::with_model();
    for name in ["pytorch_model.bin", "onnx/model.onnx", "README.md", TEMPLATE] {
        folder.write(&format!("model/{name}"), name);
    }
    folder.write("model/merges.txt", "");
    for (name, bytes) in folder.tree("model") {
        folder.write(&format!("{}/{name}", downloaded()), bytes);
    }
    folder.run(&format!("quantize {} local --scheme mxfp4", downloaded()));
    let hub = Server::start(folder.tree("model"));
    let unset = [
        "HF_HUB_OFFLINE",
        "TRANSFORMERS_OFFLINE",
        "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE",
        "HF_TOKEN_PATH",
        "HUGGING_FACE_HUB_TOKEN",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    ];
    folder.environment.extend(unset.map(|name| (name, "".into())));
    folder.environment.extend([
        ("HF_ENDPOINT", hub.endpoint().into()),
        ("HF_HOME", folder.path("home")),
        ("HF_TOKEN", TOKEN.into()),
        ("NO_PROXY", "127.0.0.1,localhost".into()),
    ]);
    fs::create_dir(folder.path("home")).unwrap();
    (folder, hub)
}

/// Converts the model on the Hub, checks the result against the local model's, and returns the messages.
#[track_caller]
fn convert(folder: &Folder) -> String {
    let (_, messages) = folder.expect(0, QUANTIZE);
    assert!(folder.tree("out") == folder.tree("local"));
    messages
}

/// The path of the cache's copy of one of the model's files.
fn blob(folder: &Folder, name: &str) -> String {
    format!("{CACHE}/blobs/{}", blob_name(name, &folder.bytes(&format!("model/{name}"))))
}

#[test]
fn a_model_is_fetched_once_into_the_usual_cache() {
    let (mut folder, hub) = with_hub();
    convert(&folder);
    let requests = hub.take_requests();
    assert!(requests.iter().all(|request| request.has_token != request.path.starts_with("/cdn")));
    let snapshot = folder.tree(&format!("{CACHE}/snapshots/{COMMIT}"));
    assert_eq!(
        snapshot.keys().collect::<Vec<_>>(),
        [
            "README.md",
            TEMPLATE,
            "config.json",
            "merges.txt",
            SHARDS[0],
            SHARDS[1],
            INDEX,
            "tokenizer.json"
        ]
    );
    assert_eq!(folder.bytes(&format!("{CACHE}/refs/main")), COMMIT.as_bytes());
    // With a listing there, `huggingface_hub` would refuse this snapshot offline, for what it lacks.
    assert!(!folder.path(&format!("{CACHE}/trees")).exists());
    let link = folder.path(&format!("{CACHE}/snapshots/{COMMIT}/tokenizer.json"));
    // From `printf tokens | git hash-object --stdin`.
    assert_eq!(link.read_link().unwrap(), *"../../blobs/de2423c9d1f20f8f077ffcf5882e68bffaf247a3");

    convert(&folder);
    assert_eq!(hub.take_requests().len(), 1, "only the revision is asked about");

    folder.environment.push(("HF_TOKEN", "expired".into()));
    assert!(convert(&folder).contains("using the cached copy of owner/name"));
    hub.take_requests();
    folder.environment.push(("TRANSFORMERS_OFFLINE", "1".into()));
    assert_eq!(folder.expect(0, &format!("inspect owner/name@{COMMIT}")).1, "");
    convert(&folder);
    assert!(hub.take_requests().is_empty());
    folder
        .environment
        .extend([("HF_HUB_OFFLINE", "1".into()), ("HF_HUB_CACHE", folder.path("elsewhere"))]);
    folder.refuses(1, QUANTIZE, "not in the cache, and HF_HUB_OFFLINE is set");
}

#[test]
fn the_token_may_be_in_a_file() {
    let (mut folder, _hub) = with_hub();
    folder.environment.push(("HF_TOKEN", "".into()));
    folder.refuses(1, QUANTIZE, "says 401 Unauthorized: check the name");
    folder.write("home/token", format!("{TOKEN}\n"));
    convert(&folder);
}

#[test]
fn a_revision_tells_an_id_from_a_path() {
    let (folder, _hub) = with_hub();
    folder.refuses(1, "inspect owner/other", "there is no folder owner/other here");
    folder.refuses(1, "inspect model/other", "cannot read model/other: No such file");
    folder.write("owner/notes", "");
    folder.refuses(1, QUANTIZE, "for the model on the Hub, write owner/name@main");
    folder.run("quantize owner/name@main owner/name-mxfp4 --scheme mxfp4");
}

#[test]
fn a_renamed_model_is_followed() {
    let (folder, _hub) = with_hub();
    folder.run("quantize owner/old out --scheme mxfp4");
    for shard in SHARDS {
        assert!(folder.bytes(&format!("out/{shard}")) == folder.bytes(&format!("local/{shard}")));
    }
}

#[test]
fn what_needs_no_weights_fetches_none() {
    let (folder, hub) = with_hub();
    let only_headers_were_fetched = |model: &str| {
        for Request { path, range, .. } in hub.take_requests() {
            let Some(name) = path.strip_prefix("/cdn/") else { continue };
            let shard = folder.bytes(&format!("{model}/{name}"));
            let header_bytes = 8 + u64::from_le_bytes(*shard.first_chunk().unwrap()) as usize;
            assert!(range.is_some_and(|(_, last)| last < header_bytes), "{name}: {range:?}");
        }
    };
    assert_eq!(folder.run("inspect owner/name"), folder.run("inspect model"));
    let dry_run =
        |model: &str| folder.json(&format!("quantize {model} out --scheme nvfp4 --dry-run"));
    assert_eq!(dry_run("owner/name"), dry_run(&downloaded()));
    folder.refuses(1, "quantize owner/name local --scheme mxfp4", "is not empty");
    folder.refuses(
        1,
        "quantize owner/name model/config.json/out --scheme mxfp4",
        "model/config.json/out",
    );
    folder.refuses(2, "quantize owner/name out --scheme mxfp8_e5m2", "cannot describe");
    folder.refuses(1, "dequantize owner/name out", "no quantized tensor");
    only_headers_were_fetched("model");

    hub.state().files = folder.tree("local");
    fs::remove_dir_all(folder.path(CACHE)).unwrap();
    folder.refuses(1, QUANTIZE, "--requantize");
    only_headers_were_fetched("local");
}

#[test]
fn compare_fetches_the_weights() {
    let (folder, _hub) = with_hub();
    assert_eq!(folder.run("compare owner/name local"), folder.run("compare model local"));
}

#[test]
fn shards_are_fetched_at_the_same_time() {
    let (mut folder, hub) = with_hub();
    folder.environment.push(("HF_HUB_DOWNLOAD_TIMEOUT", "5".into()));
    hub.set_fault(|request, answer| {
        if request.is_download() {
            answer.ending = Ending::Once(|requests| {
                SHARDS
                    .iter()
                    .all(|shard| requests.iter().any(|to| to.is_download() && to.is_for(shard)))
            });
        }
    });
    convert(&folder);
}

#[test]
fn another_process_s_download_is_waited_for_and_used() {
    let (folder, hub) = with_hub();
    let blob = blob(&folder, SHARDS[0]);
    let lock = blob.replace("hub/", "hub/.locks/").replace("blobs/", "") + ".lock";
    folder.write(&lock, "");
    let lock = File::open(folder.path(&lock)).unwrap();
    lock.lock().unwrap();

    let mut run =
        folder.command(QUANTIZE).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(
        messages
            .any(|line| line.contains(&format!("waiting for another download of {}", SHARDS[0])))
    );
    folder.write(&blob, folder.bytes(&format!("model/{}", SHARDS[0])));
    lock.unlock().unwrap();
    assert!(run.wait().unwrap().success());
    assert!(folder.tree("out") == folder.tree("local"));
    assert!(
        !hub.take_requests()
            .iter()
            .any(|request| request.is_download() && request.is_for(SHARDS[0]))
    );
}

#[test]
fn a_cached_copy_that_is_incomplete_is_not_used() {
    let (mut folder, _hub) = with_hub();
    convert(&folder);
    let tokenizer = blob(&folder, "tokenizer.json");
    for damage in ["tok", "TOKENS"] {
        folder.write(&tokenizer, damage);
        assert!(convert(&folder).contains("the cached tokenizer.json is damaged"));
    }

    folder.environment.push(("HF_HUB_OFFLINE", "1".into()));
    let remove = |name| fs::remove_file(folder.path(&format!("{CACHE}/snapshots/{COMMIT}/{name}")));
    remove("README.md").unwrap();
    assert!(folder.expect(0, QUANTIZE).1.contains("the output will lack README.md"));
    let missing = "file tokenizer.json: it is not in the cache, and HF_HUB_OFFLINE is set";
    folder.write(&tokenizer, "tok");
    folder.refuses(1, QUANTIZE, missing);
    remove("tokenizer.json").unwrap();
    folder.refuses(1, QUANTIZE, missing);

    let [ours, theirs] = ["mxcast", "trees"].map(|name| folder.path(&format!("{CACHE}/{name}")));
    fs::rename(&ours, folder.path("listings")).unwrap();
    folder.refuses(1, QUANTIZE, "the cached copy has no tokenizer or processor");
    folder.run("inspect owner/name");
    fs::rename(folder.path("listings"), theirs).unwrap();
    folder.refuses(1, QUANTIZE, missing);

    fs::remove_file(folder.path(&blob(&folder, SHARDS[1]))).unwrap();
    folder.refuses(1, QUANTIZE, &format!("file {}: it is not in the cache", SHARDS[1]));
}

#[test]
fn a_file_that_the_user_put_into_the_cache_is_not_replaced() {
    let (folder, _hub) = with_hub();
    let edited = format!("{CACHE}/snapshots/{COMMIT}/tokenizer.json");
    folder.write(&edited, "my own tokens");
    folder.refuses(1, QUANTIZE, "tokenizer.json is not the Hub's file; remove it");
    assert_eq!(folder.bytes(&edited), b"my own tokens");
}

#[test]
fn the_token_does_not_follow_a_redirect_to_another_port() {
    let (folder, hub) = with_hub();
    let other = Server::start(folder.tree("model"));
    let endpoint = other.endpoint();
    hub.set_fault(move |request, answer| {
        if let (302, Some((_, name))) = (answer.status, request.path.rsplit_once('/')) {
            *answer = Answer::new(302, "").with("Location", format!("{endpoint}/cdn/{name}"));
        }
    });
    convert(&folder);
    let requests = other.take_requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| !request.has_token));
}

#[test]
fn a_password_in_the_endpoint_is_never_printed() {
    let (mut folder, hub) = with_hub();
    for user in ["me:hunter2@", "me:hunter2@again@"] {
        let endpoint = hub.endpoint().replace("//", &format!("//{user}"));
        folder.environment.push(("HF_ENDPOINT", endpoint.into()));
        let (_, messages) = folder.expect(1, "inspect owner/other");
        assert!(messages.starts_with("error") && !messages.contains("hunter2"), "{messages}");
    }
}

#[test]
fn variables_in_the_cache_s_path_are_expanded() {
    let (mut folder, _hub) = with_hub();
    let (root, home) = (folder.path(""), "${ROOT}/$LEAF".into());
    folder.environment.extend([("ROOT", root), ("LEAF", "home".into()), ("HF_HOME", home)]);
    convert(&folder);
    assert_eq!(folder.bytes(&format!("{CACHE}/refs/main")), COMMIT.as_bytes());
}

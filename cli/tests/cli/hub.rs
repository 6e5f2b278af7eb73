//! Models by their id, from a stand-in for the Hub on this machine.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::{Folder, INDEX, SHARDS};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const TOKEN: &str = "secret";
const QUANTIZE: &str = "quantize owner/name out --scheme mxfp4 --force";

#[derive(Default)]
struct Hub {
    files: BTreeMap<String, Vec<u8>>,
    damages_downloads: bool,
    /// If there is a list, large downloads stop short, and their connections wait in it.
    stalled: Option<Vec<TcpStream>>,
    downloads: Vec<String>,
}

impl Hub {
    /// The status, further headers and body for a request.
    fn answer(&mut self, request: &str) -> (u16, String, Vec<u8>) {
        let [method, path] = [0, 1].map(|word| request.split(' ').nth(word).unwrap());
        let name = path
            .rsplit_once(&format!("{COMMIT}/"))
            .map_or("", |(_, name)| name)
            .replace("%20", " ");
        if !request.contains(&format!("Bearer {TOKEN}\r\n")) {
            return (401, String::new(), Vec::new());
        } else if path == "/api/models/owner/name/revision/main" {
            let siblings: Vec<_> =
                self.files.keys().map(|name| json!({"rfilename": name})).collect();
            return (
                200,
                String::new(),
                json!({"sha": COMMIT, "siblings": siblings}).to_string().into(),
            );
        }
        let Some(mut file) = self.files.get(&name).cloned() else {
            return (404, String::new(), Vec::new());
        };
        let hash = ring::digest::digest(&ring::digest::SHA256, &file);
        let hash: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        if path.starts_with("/owner") && name.ends_with(".safetensors") {
            let headers =
                format!("X-Linked-Etag: \"{hash}\"\r\nLocation: /large/{COMMIT}/{name}\r\n");
            return (302, headers, Vec::new());
        } else if method == "HEAD" {
            return (200, format!("ETag: W/\"{}\"\r\n", &hash[..40]), Vec::new());
        }
        file[0] ^= u8::from(self.damages_downloads && path.starts_with("/large"));
        self.downloads.push(name);
        (200, String::new(), file)
    }

    fn serve(&mut self, mut stream: TcpStream) {
        let (mut request, mut reader) = (String::new(), BufReader::new(&stream));
        while reader.read_line(&mut request).unwrap() > 2 {}
        let (status, headers, body) = self.answer(&request);
        let head = format!(
            "HTTP/1.1 {status} -\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let stalled = self.stalled.as_mut().filter(|_| request.starts_with("GET /large"));
        let sent = &body[..body.len() - usize::from(stalled.is_some())];
        stream.write_all(&[head.as_bytes(), sent].concat()).unwrap();
        stalled.into_iter().zip([stream]).for_each(|(stalled, stream)| stalled.push(stream));
    }
}

/// A folder whose commands use a Hub that has its `model` as `owner/name`.
fn with_hub() -> (Folder, Arc<Mutex<Hub>>) {
    let mut folder = Folder::with_model();
    for name in ["pytorch_model.bin", "onnx/model.onnx", "chat/my template.jinja"] {
        folder.write(&format!("model/{name}"), name);
    }
    let hub = Arc::new(Mutex::new(Hub { files: folder.tree("model"), ..Hub::default() }));
    let (listener, served) = (TcpListener::bind("127.0.0.1:0").unwrap(), hub.clone());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| served.lock().unwrap().serve(stream.unwrap()));
    });
    let unset = [
        "HF_HUB_OFFLINE",
        "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE",
        "HF_TOKEN_PATH",
        "HUGGING_FACE_HUB_TOKEN",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    ];
    folder.environment.extend(unset.map(|name| (name, "".into())));
    folder.environment.extend([
        ("HF_ENDPOINT", endpoint.into()),
        ("HF_HOME", folder.path("home")),
        ("HF_TOKEN", TOKEN.into()),
        ("NO_PROXY", "127.0.0.1".into()),
    ]);
    std::fs::create_dir(folder.path("home")).unwrap();
    (folder, hub)
}

#[test]
fn a_model_is_fetched_once_into_the_usual_cache() {
    let (mut folder, hub) = with_hub();
    folder.run("quantize model local --scheme mxfp4");
    for _ in 0..2 {
        folder.run(QUANTIZE);
        assert!(folder.tree("out") == folder.tree("local"));
    }
    assert_eq!(
        hub.lock().unwrap().downloads,
        [INDEX, "chat/my template.jinja", "config.json", "tokenizer.json", SHARDS[0], SHARDS[1]]
    );
    let cache = "home/hub/models--owner--name";
    assert_eq!(folder.bytes(&format!("{cache}/refs/main")), COMMIT.as_bytes());
    let link = folder.path(&format!("{cache}/snapshots/{COMMIT}/config.json"));
    assert!(link.read_link().unwrap().starts_with("../../blobs"));

    folder.environment.push(("HF_TOKEN", "expired".into()));
    assert!(folder.expect(0, QUANTIZE).1.contains("using the cached copy of owner/name"));
    folder.environment.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(folder.expect(0, &format!("inspect owner/name@{COMMIT}")).1, "");
    folder.environment.push(("HF_HUB_CACHE", folder.path("elsewhere")));
    folder.refuses(1, QUANTIZE, "not in the cache, and HF_HUB_OFFLINE is set");
}

#[test]
fn the_token_may_be_in_a_file() {
    let (mut folder, _hub) = with_hub();
    folder.environment.push(("HF_TOKEN", "".into()));
    folder.refuses(1, QUANTIZE, "says 401 Unauthorized: check the name");
    folder.write("home/token", format!("{TOKEN}\n"));
    folder.run(QUANTIZE);
}

#[test]
fn a_bad_answer_is_an_error_and_is_not_cached() {
    let (folder, hub) = with_hub();
    folder.refuses(1, "inspect owner/other", "there is no folder owner/other here");
    folder.refuses(1, "inspect model/other", "cannot read model/other: No such file");
    hub.lock().unwrap().damages_downloads = true;
    folder.refuses(1, QUANTIZE, &format!("file {}: it arrived damaged", SHARDS[0]));
    hub.lock().unwrap().damages_downloads = false;
    hub.lock().unwrap().files.insert("../up".to_owned(), vec![0]);
    folder.refuses(1, QUANTIZE, "its file `../up` is outside its folder");
    hub.lock().unwrap().files.remove("../up");
    folder.run(QUANTIZE);
}

#[test]
fn a_download_that_stalls_is_given_up() {
    let (mut folder, hub) = with_hub();
    hub.lock().unwrap().stalled = Some(Vec::new());
    folder.environment.push(("HF_HUB_DOWNLOAD_TIMEOUT", "2".into()));
    folder.refuses(1, QUANTIZE, &format!("file {}: nothing came for 2 s", SHARDS[0]));
}

#[test]
fn a_revision_tells_an_id_from_a_path_and_the_output_is_checked_first() {
    let (folder, hub) = with_hub();
    folder.write("owner/notes", "");
    folder.refuses(1, QUANTIZE, "for the model on the Hub, write owner/name@main");
    folder.refuses(1, "quantize owner/name@main owner --scheme mxfp4", "is not empty");
    assert!(hub.lock().unwrap().downloads.is_empty());
    folder.run("quantize owner/name@main owner/name-mxfp4 --scheme mxfp4");
}

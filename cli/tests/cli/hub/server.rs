//! A stand-in for the Hub on this machine. It answers as `huggingface_hub` expects, and large files
//! come from a second host, as they do from the Hub's CDN.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use serde_json::{Value, json};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const TOKEN: &str = "secret";
const FILES_ON_A_PAGE: usize = 3;

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    /// The first and the last byte.
    pub range: Option<(usize, usize)>,
    pub has_token: bool,
    pub time: Instant,
}

impl Request {
    /// Whether the answer would be this file's bytes, and not a redirection.
    pub fn is_for(&self, name: &str) -> bool {
        self.path.ends_with(name) && self.path.starts_with("/cdn") == is_large(name)
    }

    /// Whether it asks for a whole shard.
    pub fn is_download(&self) -> bool {
        self.path.starts_with("/cdn") && self.range.is_none()
    }
}

#[derive(Default)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    pub ending: Ending,
}

#[derive(Default)]
pub enum Ending {
    #[default]
    Whole,
    /// The connection closes after so many bytes of the body.
    BreaksAt(usize),
    /// It stays open and silent after so many.
    StallsAt(usize),
    /// Not even the status is sent.
    Silent,
    /// The answer is whole, but waits until this holds of the requests so far.
    Once(fn(&[Request]) -> bool),
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

type Fault = Box<dyn FnMut(&Request, &mut Answer) + Send>;

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub requests: Vec<Request>,
    pub ignores_ranges: bool,
    fault: Option<Fault>,
    stalled: Vec<TcpStream>,
    port: u16,
}

#[derive(Clone)]
pub struct Server(Arc<Mutex<State>>);

fn is_large(name: &str) -> bool {
    name.ends_with(".safetensors")
}

fn hex(algorithm: &'static digest::Algorithm, bytes: &[u8]) -> String {
    digest::digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn git_hash(bytes: &[u8]) -> String {
    hex(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat())
}

pub fn blob_name(name: &str, bytes: &[u8]) -> String {
    if is_large(name) { hex(&SHA256, bytes) } else { git_hash(bytes) }
}

impl Server {
    /// Serves these files as `owner/name`, which was once called `owner/old`.
    pub fn start(files: BTreeMap<String, Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self(Arc::new(Mutex::new(State { files, port, ..State::default() })));
        let shared = server.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let server = shared.clone();
                std::thread::spawn(move || server.serve(stream.unwrap()));
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.state().port)
    }

    /// From now on, this may change each answer.
    pub fn set_fault(&self, fault: impl FnMut(&Request, &mut Answer) + Send + 'static) {
        self.state().fault = Some(Box::new(fault));
    }

    pub fn mend(&self) {
        self.state().fault = None;
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }

    fn serve(&self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(first) = lines.first() else { return };
        let header = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
        let range = header("range: bytes=").and_then(|range| range.split_once('-'));
        let request = Request {
            path: first.split(' ').nth(1).unwrap().replace("%20", " "),
            range: range.map(|(first, last)| (first.parse().unwrap(), last.parse().unwrap())),
            has_token: header("authorization: Bearer ") == Some(TOKEN),
            time: Instant::now(),
        };
        let Answer { status, headers, body, ending } = self.state().answer(request);
        let headers: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "HTTP/1.1 {status} -\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let sent = match ending {
            Ending::Whole | Ending::Once(_) => head.len() + body.len(),
            Ending::BreaksAt(bytes) | Ending::StallsAt(bytes) => head.len() + bytes.min(body.len()),
            Ending::Silent => 0,
        };
        while matches!(ending, Ending::Once(holds) if !holds(&self.state().requests)) {
            std::thread::sleep(Duration::from_millis(5));
        }
        // The client may hang up once it has what it needs.
        let _ = stream.write_all(&[head.as_bytes(), &body].concat()[..sent]);
        if matches!(ending, Ending::StallsAt(_) | Ending::Silent) {
            self.state().stalled.push(stream);
        }
    }
}

impl State {
    fn answer(&mut self, request: Request) -> Answer {
        let mut answer = self.right_answer(&request);
        if let Some(fault) = &mut self.fault {
            fault(&request, &mut answer);
        }
        self.requests.push(request);
        answer
    }

    fn right_answer(&self, request: &Request) -> Answer {
        let path = &request.path;
        let after = |start: String| path.strip_prefix(&start);
        if let Some(name) = path.strip_prefix("/cdn/") {
            // The CDN's tag is a hash too, but not the file's SHA-256.
            self.content(name, request).with("ETag", format!("\"{}\"", "ab".repeat(32)))
        } else if !request.has_token {
            Answer::new(401, "")
        } else if path.contains("/owner/old/") {
            Answer::new(307, "")
                .with("Location", path.replace("/old/", "/name/").replace(' ', "%20"))
        } else if path == "/api/models/owner/name/revision/main" {
            Answer::new(200, json!({"id": "owner/name", "sha": COMMIT}).to_string())
        } else if let Some(query) =
            after(format!("/api/models/owner/name/tree/{COMMIT}?recursive=true"))
        {
            self.page(query.split_once("cursor=").map_or(0, |(_, start)| start.parse().unwrap()))
        } else if let Some(name) = after(format!("/owner/name/resolve/{COMMIT}/")) {
            match is_large(name) {
                true => Answer::new(302, "")
                    .with("Location", format!("http://localhost:{}/cdn/{name}", self.port)),
                false => self.content(name, request),
            }
        } else {
            Answer::new(404, "")
        }
    }

    fn page(&self, start: usize) -> Answer {
        let describe = |(name, bytes): (&String, &Vec<u8>)| {
            let mut entry =
                json!({"type": "file", "path": name, "size": bytes.len(), "oid": git_hash(bytes)});
            if is_large(name) {
                entry["oid"] = git_hash(b"a pointer").into();
                entry["lfs"] =
                    json!({"oid": hex(&SHA256, bytes), "size": bytes.len(), "pointerSize": 9});
            }
            entry
        };
        let mut entries: Vec<_> =
            self.files.iter().skip(start).take(FILES_ON_A_PAGE).map(describe).collect();
        entries.push(json!({"type": "directory", "path": "chat", "size": 0, "oid": COMMIT}));
        let (answer, next) =
            (Answer::new(200, Value::from(entries).to_string()), start + FILES_ON_A_PAGE);
        if next >= self.files.len() {
            return answer;
        }
        let url = format!("http://127.0.0.1:{}/api/models/owner/name/tree/{COMMIT}", self.port);
        answer.with("Link", format!("<{url}?recursive=true&cursor={next}>; rel=\"next\""))
    }

    fn content(&self, name: &str, request: &Request) -> Answer {
        let file = &self.files[name];
        match request.range.filter(|_| !self.ignores_ranges) {
            None => Answer::new(200, &file[..]),
            Some((first, last)) => Answer::new(206, &file[first..=last])
                .with("Content-Range", format!("bytes {first}-{last}/{}", file.len())),
        }
    }
}

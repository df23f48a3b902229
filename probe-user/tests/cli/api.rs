//! `pathprobe serve`, as a program would ask it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
};

use pathprobe_testbed::CaptureFile;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    evidence::{id_of, ok, with_capture},
    *,
};

struct Served {
    child: Child,
    address: String,
    token: String,
}

impl Served {
    fn start(home: &TempDir) -> Served {
        fs::write(home.path().join("s.toml"), "http.hosts = ['audit.example']").unwrap();
        let line = ["serve", "--listen", "127.0.0.1:0", "--config", "s.toml"];
        let mut child = pathprobe(home.path())
            .args(line)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) = url.strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
        Served { child, address: address.to_owned(), token: token.to_owned() }
    }

    fn send(&self, start: &str, headers: &str, body: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
        let length = body.len();
        write!(stream, "{start} HTTP/1.0\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}")
            .unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer);
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn ask(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let (status, text) = self.send(
            &format!("{method} /api/v1/{path}"),
            &format!("Authorization: Bearer {}", self.token),
            body,
        );
        (status, serde_json::from_str(&text).unwrap())
    }

    fn get(&self, path: &str) -> Value {
        let (status, answer) = self.ask("GET", path, "");
        assert_eq!(status, 200, "{path}: {answer}");
        answer
    }

    /// The items of every page.
    fn all(&self, path: &str, items: &str) -> Vec<Value> {
        let mut pages = vec![self.get(path)];
        while let Some(next) = pages.last().unwrap()["next"].as_str() {
            pages.push(self.get(&format!("{path}&cursor={next}")));
        }
        pages.iter().flat_map(|page| page[items].as_array().unwrap().clone()).collect()
    }

    fn cases(&self, query: &str) -> String {
        let found = self.all(&format!("pathways?{query}"), "pathways");
        found.iter().map(|it| it["keys"]["case"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn lists_and_messages_are_paged_and_searched() {
    let home = with_capture(CaptureFile::claims(0..12));
    let (served, id) = (Served::start(&home), id_of(&home, "C-1"));
    let mut listed: Vec<Value> = serde_json::from_str(&ok(&home, "list --json")).unwrap();
    listed.reverse();
    assert_eq!(served.all("pathways?limit=5", "pathways"), listed);
    assert_eq!(served.get("pathways?limit=5")["pathways"], json!(listed[..5]));
    for (query, cases) in [
        ("q=C-1", "C-1"),
        ("q=case%3DC-1", "C-1"),
        (&format!("q={id}"), "C-1"),
        ("q=chat-7-2", "C-7"),
        ("q=ROOF+of+house+1&limit=1", "C-11 C-10 C-1"),
        ("q=holder-3-lindqvist", "C-3"),
        ("q=hail", ""),
        ("key=C-2&agent=assessor", "C-2"),
        ("q=C-2&outcome=error", ""),
        ("since=2026-03-01T12:00:10Z&until=2026-03-01T12:00:30Z", "C-2 C-1"),
    ] {
        assert_eq!(served.cases(query), cases, "{query}");
    }
    let steps = served.all(&format!("pathways/{id}/messages?limit=1"), "steps");
    assert_eq!(
        (steps.len(), &steps[2]["repeated"], &steps[2]["messages"][0]["role"]),
        (4, &json!(3), &json!("tool"))
    );
    assert_eq!(served.get(&format!("pathways/{id}/verification"))["state"], "verified");
    assert_eq!(served.get("coverage")["runs"][0]["record"]["steps"], 48);

    for (path, status, cause) in [
        ("pathways?limit=501", 400, "from 1 to 500"),
        ("pathways?colour=red", 400, "colour: there is no such parameter"),
        ("pathways?cursor=x", 400, "earlier answer"),
        ("pathways?since=soon", 400, "write a time like"),
        ("pathways/zz/view", 404, "no pathway"),
        (&format!("pathways/{id}/export?format=xls"), 400, "give jsonl"),
        ("nothing", 404, "no such route"),
    ] {
        let answer = served.ask("GET", path, "");
        assert!(
            answer.0 == status && answer.1["error"].as_str().unwrap().contains(cause),
            "{path}: {answer:?}"
        );
    }
}

#[test]
fn scores_are_taken_all_or_none_and_reach_cert() {
    let home = with_capture(CaptureFile::claims(0..3));
    let (served, id) = (Served::start(&home), id_of(&home, "C-1"));
    let chain = || served.get("cert")["report"].clone();
    let (status, refusal) = served.ask("POST", "scores", "id,score\nchat-0-3,1\nchat-99-3,1\n");
    assert!(status == 400 && refusal["error"].to_string().contains("chat-99-3"));
    assert_eq!(chain()["scorer"], "wire_success");

    let scores = json!([{"id": "chat-0-3", "score": 0.25}, {"id": id, "score": 0.0}]);
    assert_eq!(served.ask("POST", "scores", &scores.to_string()), (200, json!({"stored": 2})));
    assert_eq!(served.ask("POST", "scores", &json!({"id": id, "score": 0.75}).to_string()).0, 200);
    let by_command = serde_json::from_str(&ok(&home, "cert --scorer stored --json")).unwrap();
    for report in [chain(), by_command] {
        let figures = &report["pipelines"]["intake>assessor"];
        assert_eq!(
            json!([report["scorer"], figures["n"], figures["mean"]]),
            json!(["stored", 2, 0.5])
        );
    }
}

#[test]
fn a_foreign_host_or_origin_is_refused_even_with_the_token() {
    let home = with_capture(CaptureFile::claims(0..1));
    let served = Served::start(&home);
    let own = &served.address;
    for (headers, status) in [
        (format!("Host: {own}\r\nOrigin: http://{own}"), 200),
        ("Host: localhost:8000\r\nOrigin: http://localhost:8000".to_owned(), 200),
        (format!("Host: {own}\r\nOrigin: https://audit.example"), 200),
        ("Host: AUDIT.example".to_owned(), 200),
        ("Host: evil.test\r\nOrigin: http://evil.test".to_owned(), 403),
        ("Host: localhost.evil.test".to_owned(), 403),
        (format!("Host: {own}\r\nOrigin: http://evil.test"), 403),
        (format!("Host: {own}\r\nOrigin: http://127.0.0.1:1"), 403),
        (format!("Host: {own}\r\nOrigin: null"), 403),
    ] {
        let headers = format!("{headers}\r\nAuthorization: Bearer {}", served.token);
        for (start, body) in [
            ("GET /", ""),
            ("GET /api/v1/pathways", ""),
            ("POST /api/v1/scores", "id,score\nchat-0-3,1"),
        ] {
            assert_eq!(served.send(start, &headers, body).0, status, "{start} {headers}");
        }
    }
    for start in
        ["GET /api/v1/pathways", "GET /api/v1/state", "GET /api/v1/cert", "POST /api/v1/scores"]
    {
        assert_eq!(served.send(start, "Authorization: Bearer wrong", "").0, 401);
    }
}

//! A chat server on loopback that keeps what it is sent.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Request {
    pub time: Instant,
    pub head: String,
    pub body: Value,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `fault` may give request number N a status, with header lines, in place of its answer.
    pub fn start(fault: impl Fn(usize) -> Option<&'static str> + Copy + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        thread::spawn(move || {
            for (number, mut client) in listener.incoming().flatten().enumerate() {
                let request = read_request(&client);
                requests.lock().unwrap().push(request.clone());
                let choice =
                    json!({"message": {"content": format!("fresh \"{number}\" graded 60")}});
                let usage = json!({"prompt_tokens": 30, "completion_tokens": 10});
                let answer =
                    json!({"id": format!("trial-{number}"), "choices": [choice], "usage": usage});
                let error = json!({"error": {"message": format!("no, to {}", request.head)}});
                thread::spawn(move || {
                    let (status, body) =
                        fault(number).map_or(("200 OK", answer), |status| (status, error));
                    let body = body.to_string().replace('/', "\\/");
                    let length = body.len();
                    write!(
                        client,
                        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
                    )
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn read_request(client: &TcpStream) -> Request {
    let mut reader = BufReader::new(client);
    let lines: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = lines.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
    Request { time: Instant::now(), head: lines.join("\n"), body }
}

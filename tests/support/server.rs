//! A model server on loopback that gives scripted replies over real HTTP, and keeps what it was sent.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Reply {
    /// 0 sends the body alone instead, and drops the connection.
    status: u16,
    headers: String,
    body: Vec<u8>,
    delay: Duration,
    /// In place of the body: chunks, each after a pause.
    chunks: Vec<(Duration, Vec<u8>)>,
}

impl Reply {
    pub fn status(status: u16, body: impl ToString) -> Self {
        Self {
            status,
            body: body.to_string().into(),
            ..Self::default()
        }
    }

    pub fn ok(body: impl ToString) -> Self {
        Self::status(200, body)
    }

    pub fn bytes(body: Vec<u8>) -> Self {
        Self {
            body,
            ..Self::ok("")
        }
    }

    /// Server-sent events, each in a chunk of its own. A string is sent as it is.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        let chunks = events.into_iter().map(|event| {
            let data = event.as_str().map_or(event.to_string(), String::from);
            (Duration::ZERO, format!("data: {data}\n\n").into())
        });
        let stream = Self {
            chunks: chunks.collect(),
            ..Self::ok("")
        };
        stream.header("content-type", "text/event-stream")
    }

    /// Pauses before each of these chunks.
    pub fn pausing(mut self, chunks: impl IntoIterator<Item = usize>, pause: Duration) -> Self {
        for index in chunks {
            self.chunks[index].0 = pause;
        }
        self
    }

    pub fn refusal(message: &str) -> Self {
        Self::status(400, json!({ "error": { "message": message } }))
    }

    /// Sends these very bytes, and hangs up.
    #[allow(dead_code, reason = "the benchmark's servers keep to HTTP")]
    pub fn raw(text: impl ToString) -> Self {
        Self::status(0, text)
    }

    pub fn hang_up() -> Self {
        Self::default()
    }

    /// An OpenAI reply that costs 10 tokens in and 3 out.
    pub fn message(message: Value, finish_reason: &str) -> Self {
        let usage = json!({ "prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13 });
        Self::ok(
            json!({ "choices": [{ "message": message, "finish_reason": finish_reason }], "usage": usage }),
        )
    }

    pub fn says(text: impl ToString) -> Self {
        Self::message(
            json!({ "role": "assistant", "content": text.to_string() }),
            "stop",
        )
    }

    pub fn calls(tool: &str, arguments: Value) -> Self {
        Self::calls_each(tool, [arguments])
    }

    /// One call for each of the arguments.
    pub fn calls_each(tool: &str, arguments: impl IntoIterator<Item = Value>) -> Self {
        let calls = (1..).zip(arguments).map(|(number, arguments)| {
            let function = json!({ "name": tool, "arguments": arguments.to_string() });
            json!({ "id": format!("call_{number}"), "type": "function", "function": function })
        });
        let calls = Value::from_iter(calls);
        let message = json!({ "role": "assistant", "content": null, "tool_calls": calls });
        Self::message(message, "tool_calls")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn stalled() -> Self {
        Self::says("too late").after(Duration::from_secs(120))
    }

    fn write_to(&self, out: &mut impl Write) -> std::io::Result<()> {
        let (status, headers) = (self.status, &self.headers);
        let length = match self.chunks[..] {
            _ if headers.contains("content-length") => String::new(),
            [] => format!("content-length: {}\r\n", self.body.len()),
            _ => "transfer-encoding: chunked\r\n".to_owned(),
        };
        let head = format!("HTTP/1.1 {status} Scripted\r\n{length}{headers}\r\n");
        out.write_all(&[head.as_bytes(), &self.body].concat())?;
        let end = (!self.chunks.is_empty()).then(Default::default);
        for (pause, chunk) in self.chunks.iter().chain(&end) {
            std::thread::sleep(*pause);
            let size = format!("{:x}\r\n", chunk.len());
            out.write_all(&[size.as_bytes(), chunk, b"\r\n"].concat())?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Received {
    pub target: String,
    pub headers: BTreeMap<String, String>,
    /// Text that is not JSON is a string.
    pub body: Value,
    /// Which connection carried it.
    pub connection: usize,
}

pub struct Server {
    pub address: SocketAddr,
    script: Arc<Script>,
}

/// From a request's number, counted from 0, and its body. `None` drops the connection.
type Answer = dyn Fn(usize, &Value) -> Option<Reply> + Send + Sync;

struct Script {
    answer: Box<Answer>,
    received: Mutex<Vec<Received>>,
    tunnels: Mutex<Vec<String>>,
}

impl Server {
    /// The last reply repeats.
    pub fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self::start_with(replies, None)
    }

    pub fn start_with(
        replies: impl IntoIterator<Item = Reply>,
        tls: Option<Arc<rustls::ServerConfig>>,
    ) -> Self {
        let replies: Vec<_> = replies.into_iter().collect();
        let answer =
            move |number: usize, _: &Value| replies.get(number).or(replies.last()).cloned();
        Self::listen(Box::new(answer), tls)
    }

    /// For requests that come in no fixed order. `answer` may block, and holds up only its own.
    pub fn answering(answer: impl Fn(&Value) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen(Box::new(move |_, body| Some(answer(body))), None)
    }

    fn listen(answer: Box<Answer>, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // The default backlog is too short for hundreds of jobs that connect at once.
        // SAFETY: the descriptor is open, and the call takes plain numbers.
        unsafe { libc::listen(std::os::fd::AsRawFd::as_raw_fd(&listener), 1024) };
        let script = Arc::new(Script {
            answer,
            received: Mutex::default(),
            tunnels: Mutex::default(),
        });
        let server = Self {
            address: listener.local_addr().unwrap(),
            script: Arc::clone(&script),
        };
        std::thread::spawn(move || {
            for (connection, stream) in listener.incoming().flatten().enumerate() {
                drop(stream.set_nodelay(true));
                let (script, tls) = (Arc::clone(&script), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => script.serve(
                        rustls::StreamOwned::new(
                            rustls::ServerConnection::new(tls).unwrap(),
                            stream,
                        ),
                        connection,
                    ),
                    None => script.serve(stream, connection),
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn received(&self) -> Vec<Received> {
        self.script.received.lock().unwrap().clone()
    }

    /// Frees what it has kept so far.
    #[allow(dead_code, reason = "only the benchmark sends that much")]
    pub fn forget(&self) {
        self.script.received.lock().unwrap().clear();
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.received()
            .into_iter()
            .map(|request| request.body)
            .collect()
    }

    /// The destinations that it was asked for as a proxy. It answers for them itself.
    pub fn tunnels(&self) -> Vec<String> {
        self.script.tunnels.lock().unwrap().clone()
    }
}

impl Script {
    fn serve(&self, stream: impl Read + Write, connection: usize) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let head: Vec<_> = (&mut stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let target = head.first()?.split(' ').nth(1)?.to_owned();
            if head[0].starts_with("CONNECT") {
                self.tunnels.lock().unwrap().push(target);
                stream
                    .get_mut()
                    .write_all(b"HTTP/1.1 200 OK\r\n\r\n")
                    .ok()?;
                continue;
            }
            let headers: BTreeMap<_, _> = head
                .iter()
                .filter_map(|line| line.split_once(": "))
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
                .collect();
            let mut body = vec![
                0;
                headers
                    .get("content-length")
                    .map_or(0, |length| length.parse().unwrap())
            ];
            stream.read_exact(&mut body).ok()?;

            let body: Value = serde_json::from_slice(&body)
                .unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
            let mut received = self.received.lock().unwrap();
            let number = received.len();
            received.push(Received {
                target,
                headers,
                body: body.clone(),
                connection,
            });
            drop(received);
            let reply = (self.answer)(number, &body)?;
            std::thread::sleep(reply.delay);
            if reply.status == 0 {
                let stream = stream.get_mut();
                drop(stream.write_all(&reply.body).and_then(|()| stream.flush()));
                return None;
            }
            reply.write_to(stream.get_mut()).ok()?;
        }
    }
}

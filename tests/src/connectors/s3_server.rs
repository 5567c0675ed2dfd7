//! An S3 server on loopback, which notes its requests and fails those that a test chooses.

use std::io;
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::{Request, Response, StatusCode};
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{Input, Options, Output};
use s3s::service::{S3Service, S3ServiceBuilder};
use tempfile::TempDir;
use tokio::net::TcpListener;

pub(super) const SECRET: &str = "secret-of-the-test";

#[derive(Clone, Copy)]
pub(super) enum Fault {
    None,
    Throttle,
    /// The connection ends half-way through the body.
    Cut,
    /// Refused, by an answer that quotes the request's headers.
    Deny,
    /// Nothing is done, and the answer is 200 with an error in its body.
    ErrorInBody,
    /// Nothing is done, and the answer is 202.
    Pending,
}

type Rule = Box<dyn FnMut(&str) -> Fault + Send>;

pub(super) struct Server {
    pub(super) endpoint: String,
    pub(super) folder: TempDir,
    seen: Arc<Mutex<(Vec<String>, Rule)>>,
}

impl Server {
    /// It has the bucket `bucket`.
    pub(super) async fn start(checks_signatures: bool) -> Self {
        let (folder, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        std::fs::create_dir(folder.path().join("bucket")).unwrap();
        let mut builder = S3ServiceBuilder::new(s3s_fs::FileSystem::new(folder.path()).unwrap());
        if checks_signatures {
            builder.set_auth(s3s::auth::SimpleAuth::from_single("tester", SECRET));
        }
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let server =
            Self { endpoint, folder, seen: Arc::new(Mutex::new((Vec::new(), Box::new(|_| Fault::None)))) };
        let (service, seen) = (builder.build(), server.seen.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let (service, seen) = (service.clone(), seen.clone());
                let answer = hyper::service::service_fn(move |request: Request<Incoming>| {
                    let (line, (lines, rule)) =
                        (format!("{} {}", request.method(), request.uri()), &mut *seen.lock().unwrap());
                    lines.push(line.clone());
                    answer(service.clone(), request, rule(&line))
                });
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(hyper_util::rt::TokioIo::new(socket), answer),
                );
            }
        });
        server
    }

    /// `rule` is given each request's method and URL.
    pub(super) fn fail(&self, rule: impl FnMut(&str) -> Fault + Send + 'static) {
        self.seen.lock().unwrap().1 = Box::new(rule);
    }

    /// The method and URL of each request since the last call.
    pub(super) fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.seen.lock().unwrap().0)
    }

    pub(super) fn options(&self) -> Options {
        [
            ("aws_endpoint_url", &*self.endpoint),
            ("aws_access_key_id", "tester"),
            ("aws_secret_access_key", SECRET),
        ]
        .into_iter()
        .collect()
    }

    pub(super) fn input(&self, key: &str) -> Input {
        let mut input = Input::new(format!("s3://bucket/{key}"));
        input.options = self.options();
        input
    }

    pub(super) fn output(&self, key: &str) -> Output {
        let mut output = Output::new(format!("s3://bucket/{key}"));
        output.options = self.options();
        output
    }
}

type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, io::Error>;

async fn answer(service: S3Service, request: Request<Incoming>, fault: Fault) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = BodyExt::collect(body).await.map_err(io::Error::other)?.to_bytes();
    let refusal = |status, code| {
        let text =
            format!("<Error><Code>{code}</Code><Request>{} {:?}</Request></Error>", head.uri, head.headers);
        (Response::builder().status(status).body(()).unwrap().into_parts().0, Bytes::from(text))
    };
    let (head, mut bytes) = match fault {
        Fault::Throttle => refusal(StatusCode::SERVICE_UNAVAILABLE, "SlowDown"),
        Fault::Deny => refusal(StatusCode::FORBIDDEN, "AccessDenied"),
        Fault::ErrorInBody => refusal(StatusCode::OK, "OperationAborted"),
        Fault::Pending => refusal(StatusCode::ACCEPTED, "Pending"),
        Fault::None | Fault::Cut => {
            let is_head = head.method == hyper::Method::HEAD;
            let (mut head, body) =
                service.call(Request::from_parts(head, body.into())).await.unwrap().into_parts();
            // s3s-fs fails on a key that is one of its directories. S3 has no such key.
            if is_head && head.status == StatusCode::INTERNAL_SERVER_ERROR {
                head.status = StatusCode::NOT_FOUND;
            }
            (head, BodyExt::collect(body).await.map_err(io::Error::other)?.to_bytes())
        }
    };
    let cut = matches!(fault, Fault::Cut).then(|| bytes.truncate(bytes.len() / 2));
    let cut = stream::iter(cut).then(|()| async {
        tokio::task::yield_now().await;
        Err(io::ErrorKind::ConnectionReset.into())
    });
    Ok(Response::from_parts(
        head,
        StreamBody::new(stream::iter([Ok(Frame::data(bytes))]).chain(cut)).boxed_unsync(),
    ))
}

//! A gRPC `Publish` endpoint that enforces the service's limits and does as its script says.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Code, Request, Response, Status};

#[derive(prost::Message)]
struct PublishRequest {
    #[prost(string, tag = 1)]
    topic: String,
    #[prost(message, repeated, tag = 2)]
    messages: Vec<PubsubMessage>,
}

#[derive(prost::Message)]
struct PubsubMessage {
    #[prost(bytes = "bytes", tag = 1)]
    data: Bytes,
}

#[derive(prost::Message)]
struct PublishResponse {
    #[prost(string, repeated, tag = 1)]
    message_ids: Vec<String>,
}

pub struct Call {
    /// The short name.
    pub topic: String,
    pub authorization: Option<String>,
    /// Messages accepted before this call.
    pub accepted: usize,
}

/// A stall lasts until the script is replaced.
#[derive(Clone, Copy)]
pub enum Reaction {
    Accept,
    Fail(Code),
    Stall,
    AcceptThenStall,
    AcceptThenFail(Code),
}

#[derive(Default, Clone, Copy)]
pub struct Counts {
    pub calls: usize,
    pub accepted: usize,
    pub stalls: usize,
}

type Script = Arc<dyn Fn(&Call) -> Reaction + Send + Sync>;

pub struct Broker {
    pub port: u16,
    state: Arc<State>,
    _serving: AbortOnDropHandle<()>,
}

struct State {
    script: watch::Sender<Script>,
    counts: Mutex<Counts>,
    /// Each accepted request, unless they are only counted.
    kept: Mutex<Option<Vec<PublishRequest>>>,
}

impl Broker {
    pub fn start() -> Self {
        let script: Script = Arc::new(|_| Reaction::Accept);
        let state = Arc::new(State {
            script: watch::Sender::new(script),
            counts: Mutex::default(),
            kept: Mutex::new(Some(vec![])),
        });
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())
            .unwrap()
            .with_nodelay(Some(true));
        let port = incoming.local_addr().unwrap().port();
        let server = Server::builder().serve_with_incoming(Endpoint(state.clone()), incoming);
        Self {
            port,
            state,
            _serving: AbortOnDropHandle::new(tokio::spawn(async { server.await.unwrap() })),
        }
    }

    pub fn only_count(&self) {
        *self.state.kept.lock().unwrap() = None;
    }

    pub fn script(&self, script: impl Fn(&Call) -> Reaction + Send + Sync + 'static) {
        self.state.script.send_replace(Arc::new(script));
    }

    pub fn recover(&self) {
        self.script(|_| Reaction::Accept);
    }

    /// Accepts without acknowledging, once so many messages are in.
    pub fn stall_after(&self, messages: usize) {
        self.script(move |call| {
            if call.accepted < messages {
                Reaction::Accept
            } else {
                Reaction::AcceptThenStall
            }
        });
    }

    pub async fn until_stalled(&self) {
        super::until("a stalled publish", async || self.counts().stalls > 0).await;
    }

    pub fn counts(&self) -> Counts {
        *self.state.counts.lock().unwrap()
    }

    /// Each call returns the events that were accepted since the last.
    pub fn subscribe(&self) -> impl FnMut() -> Vec<Value> + Send + use<> {
        let (state, mut seen) = (self.state.clone(), 0);
        move || {
            let kept = state.kept.lock().unwrap();
            let requests = kept.as_deref().unwrap_or_default();
            parsed(requests[std::mem::replace(&mut seen, requests.len())..].iter())
        }
    }

    /// The events accepted on topics whose name ends so, in order of arrival.
    pub fn events(&self, topic: &str) -> Vec<Value> {
        let kept = self.state.kept.lock().unwrap();
        let requests = kept
            .iter()
            .flatten()
            .filter(|request| request.topic.ends_with(topic));
        parsed(requests)
    }
}

fn parsed<'a>(requests: impl Iterator<Item = &'a PublishRequest>) -> Vec<Value> {
    requests
        .flat_map(|request| &request.messages)
        .map(|message| serde_json::from_slice(&message.data).unwrap())
        .collect()
}

impl State {
    async fn publish(
        &self,
        request: Request<PublishRequest>,
    ) -> Result<Response<PublishResponse>, Status> {
        let authorization = request
            .metadata()
            .get("authorization")
            .map(|value| value.to_str().unwrap().to_owned());
        let (request, mut script) = (request.into_inner(), self.script.subscribe());
        let messages = request.messages.len();
        if !(1..=1000).contains(&messages) {
            return Err(Status::invalid_argument("too many messages"));
        }
        let reaction = {
            let (mut counts, topic) = (
                self.counts.lock().unwrap(),
                request.topic.rsplit('/').next().unwrap().into(),
            );
            let reaction = script.borrow_and_update()(&Call {
                topic,
                authorization,
                accepted: counts.accepted,
            });
            counts.calls += 1;
            counts.stalls += usize::from(matches!(
                reaction,
                Reaction::Stall | Reaction::AcceptThenStall
            ));
            reaction
        };
        match reaction {
            Reaction::Fail(code) => return Err(Status::new(code, "SECRET in the service's words")),
            Reaction::Stall => drop(script.changed().await),
            _ => {}
        }
        self.kept
            .lock()
            .unwrap()
            .iter_mut()
            .zip([request])
            .for_each(|(kept, request)| kept.push(request));
        self.counts.lock().unwrap().accepted += messages;
        match reaction {
            Reaction::AcceptThenFail(code) => return Err(Status::new(code, "scripted")),
            Reaction::AcceptThenStall => drop(script.changed().await),
            _ => {}
        }
        Ok(Response::new(PublishResponse {
            message_ids: (0..messages).map(|id| id.to_string()).collect(),
        }))
    }
}

#[derive(Clone)]
struct Endpoint(Arc<State>);

impl tonic::server::UnaryService<PublishRequest> for Endpoint {
    type Response = PublishResponse;
    type Future = BoxFuture<Response<PublishResponse>, Status>;

    fn call(&mut self, request: Request<PublishRequest>) -> Self::Future {
        let state = self.0.clone();
        Box::pin(async move { state.publish(request).await })
    }
}

impl Service<http::Request<tonic::body::Body>> for Endpoint {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default())
            .max_decoding_message_size(10_000_000);
        let endpoint = self.clone();
        Box::pin(async move { Ok(grpc.unary(endpoint, request).await) })
    }
}

//! The body of a response on its way to the client.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Response, StatusCode, Version};
use http_body::{Body, Frame, SizeHint};
use tokio::time::timeout;

use super::context::RequestContext;
use super::tunnel;
use super::upstream::{BodyKind, Truncated};

/// How long a response is read on for its cost once the client has left. After that the upstream
/// is spared the rest of its work.
const COST_GRACE: Duration = Duration::from_secs(5);

/// `None` is the empty body that comes before a tunnel.
pub struct ResponseBody(Option<BodyState>);

struct BodyState {
    content: BodyKind,
    context: RequestContext,
    /// hyper has been given a frame and has not come back for the next.
    handed_over: bool,
}

impl ResponseBody {
    /// Hands `context` to whatever is the last to go: the response's body, or its tunnel.
    pub fn attach(
        response: Response<BodyKind>,
        context: RequestContext,
        version: Version,
    ) -> Response<Self> {
        let (mut head, content) = response.into_parts();
        if head.status != StatusCode::SWITCHING_PROTOCOLS && context.client.worker.drain.has_begun()
        {
            head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if let BodyKind::Tunnel(ends) = content {
            tokio::spawn(tunnel::run(*ends, context));
            return Response::from_parts(head, Self(None));
        }
        let state = BodyState { content, context, handed_over: false };
        if version == Version::HTTP_10 && state.size_hint().exact().is_none() {
            state.context.client.end_of_stream_matters();
        }
        Response::from_parts(head, Self(Some(state)))
    }
}

impl BodyState {
    fn taken(&mut self) {
        if std::mem::take(&mut self.handed_over) {
            self.context.activity().frame_taken();
        }
    }

    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Truncated>>> {
        let Self { content, context, .. } = self;
        let timeouts = context.snapshot.timeouts(context.route);
        let frame = match (content, &mut context.token_meter) {
            (BodyKind::Whole(bytes) | BodyKind::WithTrailers(bytes, _), _) if !bytes.is_empty() => {
                Some(Ok(Frame::data(std::mem::take(bytes))))
            }
            (BodyKind::WithTrailers(_, trailers), _) => {
                trailers.take().map(|trailers| Ok(Frame::trailers(*trailers)))
            }
            (BodyKind::Whole(_) | BodyKind::Tunnel(_), _) => None,
            (BodyKind::Relayed(body), None) => ready!(body.poll_frame(cx, timeouts)),
            (BodyKind::Relayed(body), Some(meter)) => {
                let frame = ready!(meter.poll_frame(cx, body, timeouts));
                // The client's next request, which may follow this frame at once, sees the true cost.
                if meter.is_drained() {
                    context.settle_tokens();
                }
                frame
            }
        };
        if let Some(trailers) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.trailers_ref())
        {
            context.on_upstream_fields(trailers);
        }
        Poll::Ready(frame)
    }

    fn awaits_cost(&self) -> bool {
        let BodyKind::Relayed(body) = &self.content else { return false };
        let awaits_trailer = self.context.settlement.as_ref().is_some_and(|own| own.awaits_cost());
        self.context.token_meter.is_some() || (awaits_trailer && body.may_have_trailers())
    }

    fn is_end_stream(&self) -> bool {
        self.content.is_end_stream() && !self.hides_usage()
    }

    fn size_hint(&self) -> SizeHint {
        if self.hides_usage() { SizeHint::new() } else { self.content.size_hint() }
    }

    fn hides_usage(&self) -> bool {
        self.context.token_meter.as_ref().is_some_and(|meter| meter.hides_usage())
            && matches!(self.content, BodyKind::Relayed(_))
    }
}

impl Drop for ResponseBody {
    /// The client has left in mid-response. If that alone cancelled the upstream, anyone could take
    /// a whole stream at its estimate by hanging up just before its cost is stated. Slots stay
    /// taken, since the upstream is still at work.
    fn drop(&mut self) {
        let Some(mut state) = self.0.take() else { return };
        state.taken();
        if state.awaits_cost() {
            tokio::spawn(timeout(COST_GRACE, async move {
                while let Some(Ok(_)) = poll_fn(|cx| state.poll_frame(cx)).await {}
            }));
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Truncated;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Truncated>>> {
        let Some(sending) = &mut self.0 else { return Poll::Ready(None) };
        sending.taken();
        let frame = ready!(sending.poll_frame(cx));
        // HTTP/1 buffers the last frame whatever the client does; HTTP/2 can be kept waiting on it.
        if frame.is_some() && (!sending.is_end_stream() || sending.context.is_multiplexed()) {
            sending.handed_over = true;
            sending.context.activity().frame_offered();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(BodyState::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), BodyState::size_hint)
    }
}

//! Giving up on requests while the database is frozen.
//!
//! A large upload may rightly take an hour, so a request has no fixed deadline. Once one is
//! slow, the database is asked on a new connection whether it still answers at all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use onehop_store::Store;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::Problem;

pub(crate) struct Watch {
    store: Store,
    /// When it was last asked, and whether it answered. Slow requests share one question.
    last: Mutex<Option<(Instant, bool)>>,
}

const ASK_EVERY: Duration = Duration::from_secs(3);
const ANSWER_WITHIN: Duration = Duration::from_millis(4500);

impl Watch {
    pub(crate) fn new(store: Store) -> Arc<Self> {
        Arc::new(Self { store, last: Mutex::default() })
    }

    async fn answers(&self) -> bool {
        let mut last = self.last.lock().await;
        if let Some((_, answered)) = last.filter(|(at, _)| at.elapsed() < ASK_EVERY) {
            return answered;
        }
        // A refusal is an answer, and the request will get one of its own.
        let answered = timeout(ANSWER_WITHIN, self.store.knock()).await.is_ok();
        last.insert((Instant::now(), answered)).1
    }
}

pub(crate) async fn give_up_when_frozen(
    State(watch): State<Arc<Watch>>,
    request: Request,
    next: Next,
) -> Response {
    let frozen = async {
        sleep(ASK_EVERY).await;
        while watch.answers().await {
            sleep(ASK_EVERY).await;
        }
    };
    tokio::select! {
        response = next.run(request) => response,
        () = frozen => {
            tracing::error!("an API request failed: the database does not answer");
            let detail = "the database does not answer; a change may or may not have been made";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).into_response()
        }
    }
}

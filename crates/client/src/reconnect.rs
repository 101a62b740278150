//! Takes up a table job again after its client's comm has ended: the scheduler was restarted, or one of
//! the two was silent for too long.

use std::io;
use std::time::{Duration, Instant};

use futures_lite::future;
use overhand_comm::Address;
use overhand_protocol::client::{Answer, Question};
use overhand_protocol::table_job::SchedulerInfo;
use overhand_rt::TcpStream;

use crate::{Client, Error, Result, code};

/// How often a scheduler that cannot come back is looked for. A loss that is mended sooner is not worth a word.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// Whether the machine at an address says that nothing listens there.
async fn is_refused(address: &Address) -> bool {
    let sockets = overhand_rt::resolve(&address.host, address.port).await.unwrap_or_default();
    for socket in &sockets {
        if !matches!(TcpStream::connect(*socket).await, Err(error) if error.kind() == io::ErrorKind::ConnectionRefused)
        {
            return false;
        }
    }
    !sockets.is_empty()
}

impl Client {
    /// Asks a question of a `scheduler`, or of its successor in the same state directory. Each new comm
    /// first asks `on_reconnect`. It fails once the scheduler has been out of reach for `patience`.
    pub(crate) async fn ask_across_restarts(
        &self,
        question: &Question,
        on_reconnect: Option<&Question>,
        scheduler: &SchedulerInfo,
        patience: Duration,
    ) -> Result<Answer> {
        let mut lost_at = None;
        loop {
            let client = self.latest();
            if let Some(question) = on_reconnect.filter(|_| lost_at.is_some()) {
                client.0.state.tell(question.clone());
            }
            let answer = client.0.state.ask(question.clone()).await;
            let is_lost = client.0.state.is_lost();
            let loss = match answer {
                Err(loss) if is_lost && loss.code == code::CLUSTER_LOST => loss,
                answer => return answer,
            };
            let left = patience.saturating_sub(lost_at.get_or_insert_with(Instant::now).elapsed());
            let saying_so = async {
                overhand_rt::sleep(PROBE_INTERVAL).await;
                tracing::info!(target: "overhand::progress", "{loss}; waiting for it to come back");
                future::pending().await
            };
            let successor = match future::or(self.reconnect(scheduler, left), saying_so).await {
                Some(Ok(successor)) => successor,
                Some(Err(error)) if error.code == code::REFUSED => {
                    return Err(Error::new(code::CLUSTER_LOST, format!("{loss}; {error}")));
                }
                _ => return Err(loss),
            };
            self.set_successor(successor);
        }
    }

    /// `None` if the scheduler has gone for good.
    async fn reconnect(
        &self,
        scheduler: &SchedulerInfo,
        patience: Duration,
    ) -> Option<Result<Client>> {
        if patience.is_zero() {
            return None;
        }
        if scheduler.keeps_state {
            return Some(self.connect_again(patience).await);
        }
        let connecting = async {
            let successor = self.connect_again(patience).await.ok()?;
            // Another scheduler at the same address knows nothing of the job.
            let answer = successor.0.state.ask(Question::FindNamed(String::new())).await;
            matches!(answer, Ok(Answer::Found { scheduler: found, .. }) if found == *scheduler)
                .then_some(Ok(successor))
        };
        let gone = async {
            while scheduler.process.has_ended() != Some(true)
                && !is_refused(&self.comm().peer).await
            {
                overhand_rt::sleep(PROBE_INTERVAL).await;
            }
            None
        };
        future::or(gone, connecting).await
    }
}

//! Lets several tasks share their passes over the data.
//!
//! Each task is written as if it were alone, and awaits the answer to whatever needs a pass. The
//! tasks run until all of them are waiting, and then one pass answers them together.

use std::future::poll_fn;
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use crate::Result;

enum Seat<Q, A> {
    Empty,
    Asked(Q),
    Answered(A),
}

/// A seat for each task. Questions are served in the order of the seats, whoever asked first.
pub struct Queue<Q, A>(Mutex<Vec<Seat<Q, A>>>);

impl<Q, A> Queue<Q, A> {
    pub fn new(n_seats: usize) -> Self {
        Self(Mutex::new((0..n_seats).map(|_| Seat::Empty).collect()))
    }

    fn seats(&self) -> MutexGuard<'_, Vec<Seat<Q, A>>> {
        self.0.lock().expect("no holder panics")
    }

    pub async fn ask(&self, seat: usize, question: Q) -> A {
        self.seats()[seat] = Seat::Asked(question);
        poll_fn(|_| {
            let own = &mut self.seats()[seat];
            match std::mem::replace(own, Seat::Empty) {
                Seat::Answered(answer) => Poll::Ready(answer),
                waiting => {
                    *own = waiting;
                    Poll::Pending
                }
            }
        })
        .await
    }

    /// Gives `answer` the seats that are waiting and their questions. Returns whether any was.
    pub fn serve(&self, answer: impl FnOnce(&[usize], Vec<Q>) -> Result<Vec<A>>) -> Result<bool> {
        let (mut waiting, mut questions) = (Vec::new(), Vec::new());
        for (place, seat) in self.seats().iter_mut().enumerate() {
            match std::mem::replace(seat, Seat::Empty) {
                Seat::Asked(question) => {
                    waiting.push(place);
                    questions.push(question);
                }
                other => *seat = other,
            }
        }
        if !waiting.is_empty() {
            for (&place, answer) in waiting.iter().zip(answer(&waiting, questions)?) {
                self.seats()[place] = Seat::Answered(answer);
            }
        }
        Ok(!waiting.is_empty())
    }
}

/// Runs the tasks in parallel to their ends, calling `pass` whenever all of them are waiting.
pub fn join<T: Send>(
    tasks: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send>,
    pass: impl Fn() -> Result<()>,
) -> Result<Vec<T>> {
    let mut tasks: Vec<_> = tasks.into_iter().map(|task| (Box::pin(task), None)).collect();
    loop {
        let running: Vec<_> = tasks.iter_mut().filter(|(_, result)| result.is_none()).collect();
        super::map(running, |(task, result)| {
            if let Poll::Ready(done) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                *result = Some(done?);
            }
            Ok(())
        })?;
        if tasks.iter().all(|(_, result)| result.is_some()) {
            return Ok(tasks.into_iter().filter_map(|(_, result)| result).collect());
        }
        pass()?;
    }
}

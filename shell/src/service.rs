//! Answers one request: live, live and recorded, or from a recording.

use crate::deadline::Deadline;
use crate::replay::Shelf;
use crate::run::{self, Finished, Settings, Task};
use crate::wire::{ErrorCode, Failure, Request, Response};

pub enum Mode {
    Live,
    Record(Shelf),
    Replay(Shelf),
}

pub struct Service {
    pub settings: Settings,
    pub mode: Mode,
}

impl Service {
    /// Makes sessions cheaper for a process that will answer many requests.
    pub fn for_many(mut self) -> Result<Self, Failure> {
        if !matches!(self.mode, Mode::Replay(_)) {
            self.settings.keep = self.settings.keep.pooled()?;
        }
        Ok(self)
    }

    /// Never panics. Print the response before dropping the result, which removes the session.
    pub fn answer(&self, request: Request, deadline: Deadline, label: Option<String>) -> Finished {
        let metadata = request.metadata.clone();
        run::guarded(|| self.try_answer(request, deadline, label))
            .flatten()
            .unwrap_or_else(|failure| Finished {
                response: Response::failed(failure, metadata),
                trace: None,
            })
    }

    fn try_answer(
        &self,
        request: Request,
        deadline: Deadline,
        label: Option<String>,
    ) -> Result<Finished, Failure> {
        let Request {
            config,
            user_input,
            max_turns,
            metadata,
        } = request;
        let config = config.load(&deadline)?;
        let task = Task {
            config,
            inputs: vec![user_input],
            max_turns,
            metadata,
            overlay: true,
            default_role: None,
            label,
        };
        if let Mode::Replay(shelf) = &self.mode {
            return Ok(Finished {
                response: shelf.replay(&task, deadline)?,
                trace: None,
            });
        }
        let mut finished = run::execute(&task, None, &self.settings, deadline);
        if let (Mode::Record(shelf), Some(trace)) = (&self.mode, &finished.trace)
            && let Err(error) = shelf.record(&task, trace)
        {
            let own = finished
                .response
                .error
                .take()
                .map(|own| format!(" (the run ended with {own})"))
                .unwrap_or_default();
            finished.response.error = Some(Failure::new(
                ErrorCode::RunFailed,
                format!("cannot record the run: {error:#}{own}"),
            ));
        }
        Ok(finished)
    }
}

//! What follows a failed attempt: another request, a wait, or the end of the call.

use std::time::Duration;

use nexus_contract::duration;

use super::{Attempt, Call, Unanswered};
use crate::conversation::Native;
use crate::host::{Api, Cause, ModelCall};
use crate::providers::families::Profile;
use crate::providers::fault::Fault;
use crate::providers::fixups::Complaint;
use crate::providers::tools::ToolComplaint;
use crate::providers::{advice, apis, refused_media, reply_limit};

const MAX_FIXUPS: usize = 8;

impl Call<'_> {
    /// Returns once the next attempt is due.
    pub(super) async fn recover(
        &mut self,
        fault: Fault,
        attempt: Attempt,
    ) -> Result<(), Unanswered> {
        let (retry, context) = (&self.provider.retry, self.context);
        let is_cured = match ToolComplaint::of(&fault, &self.offer) {
            Some(ToolComplaint::TooMany) => {
                let advice = advice::on_count_of_tools(self.offer.0.len());
                return Err(self.give_up(fault.because(Cause::Config).for_good(), &advice));
            }
            // A passing fault may speak of a grammar too, so it must come twice.
            Some(ToolComplaint::AboutAny)
                if self.retries == 0 && retry.wait(&fault, 0, 0.0).is_some() =>
            {
                false
            }
            complaint => complaint.is_some_and(|it| self.mend_tools(it, &fault)),
        };
        let is_cured = is_cured
            || self.lower_limit(&fault, attempt.reply_limit)
            || self.withhold_media(&fault);
        if !is_cured && fault.is_overflow() {
            return Err(self.give_up(fault, &advice::on_length(self.prompt)));
        }
        let wait = if is_cured || self.learn(&fault, attempt.sent) {
            Some(0)
        } else {
            self.retries += 1;
            retry.wait(&fault, self.retries - 1, context.jitter())
        };
        match wait {
            Some(wait) if wait < context.host().time_left() => {
                self.journal(fault, Some(wait));
                context.sleep(wait).await.map_err(|_| self.out_of_time())
            }
            Some(wait) => {
                let wait = duration::format(Duration::from_millis(wait));
                let remark = format!("; waiting {wait} to retry would pass the deadline");
                Err(self.give_up(
                    Fault {
                        lacks_time: true,
                        ..fault
                    },
                    &remark,
                ))
            }
            None => {
                let advice = advice::on(&fault, self.provider, self.target, &self.profile);
                let remark = advice + &self.remark_on_attempts(&fault);
                Err(self.give_up(fault, &remark))
            }
        }
    }

    /// Says whether the tools will now be declared in another way.
    fn mend_tools(&self, complaint: ToolComplaint, fault: &Fault) -> bool {
        let (declarations, tools) = (self.provider.declarations(self.target), self.prompt.tools);
        let departure = match complaint {
            ToolComplaint::About(refused) => declarations.retreat(tools, &refused, &fault.message),
            _ => declarations.simplify(tools, &self.offer, &fault.message),
        };
        departure
            .inspect(|departure| self.tell(departure))
            .is_some()
    }

    /// Says whether the limit on the reply was lowered.
    fn lower_limit(&mut self, fault: &Fault, sent: Option<u64>) -> bool {
        let Some(refused) = sent else {
            return false;
        };
        let usual = self.provider.profile(self.target);
        let usual = usual.first_fitting_limit.or(usual.reply_limit(self.target));
        // Before the second step there is nothing to summarise.
        let may_summarise = self.prompt.can_shrink && self.prompt.messages.len() > 2;
        let Some(lower) = reply_limit::lower(fault, refused, usual.filter(|_| may_summarise))
        else {
            return false;
        };
        self.profile.lowered_limit = Some(lower);
        if !fault.is_overflow() {
            self.uncrowded_limit = Some(lower);
        }
        true
    }

    /// Says whether there was any to leave out.
    fn withhold_media(&mut self, fault: &Fault) -> bool {
        let author = self.author(self.profile.api);
        let suspects =
            refused_media::suspects(fault, self.prompt, &author, self.has_withheld_media);
        if suspects.is_empty() {
            return false;
        }
        suspects
            .iter()
            .for_each(|it| it.withhold_from(&author, &fault.message));
        let departure = format!(
            "it refused a tool's image or document, so that is left out: {}",
            fault.message
        );
        self.tell(&departure);
        self.has_withheld_media = true;
        true
    }

    /// Says whether the refusal led to a request that has not been tried.
    fn learn(&mut self, fault: &Fault, sent: ModelCall) -> bool {
        let Some(complaint) = Complaint::of(fault).filter(|_| self.refused.len() < MAX_FIXUPS)
        else {
            return false;
        };
        self.refused.push((sent, fault.message.clone()));
        let (api, author) = (self.profile.api, self.author(self.profile.api));
        let echoed = match api {
            Api::ChatCompletions => apis::echoed_fields(self.prompt, &author),
            _ => Vec::new(),
        };
        let may_change_api = self.provider.overrides.api.is_none();
        if complaint.is_about_stale_thinking() {
            self.prompt.natives_for(&author).for_each(Native::retire);
        }
        let is_untried = |profile: &Profile| {
            let next = self.encode(profile).sent;
            let is_same =
                |tried: &ModelCall| tried.body == next.body && tried.streams == next.streams;
            !self.refused.iter().any(|(tried, _)| is_same(tried))
        };
        let fixups = complaint.fixups(
            &self.profile,
            self.target.reasoning_effort,
            may_change_api,
            &echoed,
        );
        let fixup = fixups.into_iter().find(is_untried);
        fixup.map(|profile| self.profile = profile).is_some()
    }

    /// A wrong fixup draws a refusal of its own, so the first one is the one to mend.
    fn remark_on_attempts(&self, last: &Fault) -> String {
        let attempts = self.attempts;
        match self.refused.first() {
            Some((_, first)) if *first != last.message => {
                format!(" (after {attempts} attempts; the first refusal was {first})")
            }
            _ if attempts as usize > self.pauses.len() + 1 => {
                format!(" (after {attempts} attempts)")
            }
            _ => String::new(),
        }
    }
}

//! What the first request to each operation says about the user's set-up.

use cgfuzz_base::locking::lock;

use super::ServiceCampaign;
use crate::engine::StopReason;

/// Warns, or stops the search, if the first replies suggest wrong credentials or a wrong URL.
pub(super) fn check_access(campaign: &ServiceCampaign) {
    let mut progress = lock(&campaign.progress);
    let statuses = progress.tally.statuses.values();
    let refused = statuses
        .filter(|counts| counts.keys().all(|status| matches!(status, 401 | 403)))
        .count();
    if progress.tally.is_all(401) {
        // No mutation gets past that, so the time would be wasted. The verdict says why.
        campaign.end(StopReason::Error);
    } else if progress.tally.is_all(404) {
        progress
            .warnings
            .push("every request so far was answered 404; check --url".to_owned());
    } else if refused > 0 {
        progress.warnings.push(format!(
            "{refused} of the operations answered only 401 or 403; check the credentials"
        ));
    }
}

/// For a service that has run no line so far. An agent in the wrong process, or on the wrong code, leaves the
/// search blind. Only cgfuzz's own agent has comparisons.
pub(super) fn warn_of_blind_agent(campaign: &ServiceCampaign, has_comparisons: bool) {
    if campaign.is_stopped() || !campaign.service.has_lines() {
        return;
    }
    let advice = if has_comparisons {
        "name the service's packages with --instrument, and under `cgfuzz agent` serve from one process, without a reloader"
    } else {
        "check that it is in the process that answers, and measures the service's code"
    };
    lock(&campaign.progress)
        .warnings
        .push(format!("the agent saw no request run any line; {advice}"));
}

//! Admits a gateway request: the server must have room for it, and the caller must be within their limits.

use std::sync::Arc;

use actix_web::web::Data;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::accounts::UsageReservation;
use crate::activity::CapacityPermit;
use crate::actors::CommandError;
use crate::conversations::Principal;
use crate::providers::{CallSize, CallSource, Provider, ProviderCall};
use crate::server::Server;
use crate::server::error::ApiError;

/// Who makes a gateway request, and the provider and model that it goes to.
pub struct Target {
    pub server: Data<Server>,
    pub caller: Principal,
    pub provider: Arc<Provider>,
    pub model: Arc<str>,
}

/// What a gateway request holds while its call runs. Dropping this records the call's usage, so it must outlive
/// the call.
pub struct GatewayAdmission {
    pub reservation: UsageReservation,
    /// Counts the request as one of the turns that this process has room for.
    _capacity: CapacityPermit,
    /// Makes shutdown wait for the request.
    _running: TaskTrackerToken,
}

impl Target {
    /// Admits a call of this size, and prepares it.
    pub async fn admit(&self, size: CallSize) -> Result<(GatewayAdmission, ProviderCall), ApiError> {
        let activity = &self.server.activity;
        let providers = &self.server.providers;
        if activity.is_shutting_down() {
            return Err(CommandError::ShuttingDown.into());
        }
        if !activity.capacity.has_room_for_turn(&self.provider.id) {
            // `Full` means that the server is at its capacity. Like `ShuttingDown`, it becomes a 503.
            return Err(CommandError::Full.into());
        }
        let mut admission = GatewayAdmission {
            _capacity: activity.capacity.turn(&self.provider.id),
            _running: activity.turns.token(),
            reservation: providers
                .reserve(&self.caller.user, &self.provider.id, &self.model, || size)
                .await?,
        };
        let call = providers.call(self.provider.clone(), &mut admission.reservation, CallSource::Gateway);
        Ok((admission, call))
    }
}

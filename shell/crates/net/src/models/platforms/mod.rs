//! Where models run. Each platform is one file, which finds its address and its credentials
//! through the [`Keyring`], and says how a call is addressed. What a call says is the engine's.

mod azure;
mod bedrock;
mod direct;
mod settings;
mod vertex;

use nexus_base::Failure;
use nexus_grants::Grants;
use nexus_record::effects::grants::Refusal;
use nexus_record::effects::http::{Connect, Platform};

use super::endpoint::Endpoint;
use super::keyring::{KeyHolder, Keyring};

pub fn connect(
    call: &Connect,
    grants: &Grants,
    run: &mut dyn KeyHolder,
) -> Result<Result<Endpoint, Vec<Refusal>>, Failure> {
    let mut keyring = Keyring::new(grants, run);
    let keys = &mut keyring;
    let found = match &call.platform {
        Platform::Direct => direct::connect(call, keys),
        Platform::Azure(settings) => azure::connect(call, settings, keys),
        Platform::Bedrock(settings) => bedrock::connect(call, settings, keys),
        Platform::Vertex(settings) => vertex::connect(call, settings, keys),
    };
    keyring.settle(found)
}

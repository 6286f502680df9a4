//! What one container gets of the machine.

use nexus_container::{Quota, Quotas};

use crate::capacity::{MEMORY, SMALL_DISK, whole_mebibytes};
use crate::spec::ContainerSpec;

/// What a service that states no limit gets if the machine allows, however many jobs there are. Under
/// Docker it has no limit, and a database or a JVM may need this much.
const MEMORY_OF_A_SERVICE: u128 = 2 << 30;

#[derive(Clone, Copy)]
pub struct Allotment {
    pub quotas: Quotas<u64>,
    pub is_on_disk: bool,
}

impl Allotment {
    /// The size of the tmpfs that takes the writes, or else of `/dev/shm`.
    pub fn tmpfs_bytes(self) -> u64 {
        if self.is_on_disk {
            self.quotas.memory / 3
        } else {
            self.quotas.disk
        }
    }
}

impl ContainerSpec {
    pub fn limit(&self, quota: Quota) -> u64 {
        let asked = self.quotas.of(quota).or(self.share.of(quota));
        let limit = asked.unwrap_or_else(|| self.capacity.usual(quota));
        match quota {
            Quota::Disk if self.is_on_disk() => limit.min(self.capacity.most(quota)),
            _ => limit,
        }
    }

    pub fn quota_name(&self, quota: Quota) -> String {
        quota.name(self.limit(quota))
    }

    fn is_on_disk(&self) -> bool {
        self.quotas.disk.is_none_or(|bytes| bytes > SMALL_DISK)
            && self.capacity.room_on_disk().is_ok()
    }

    pub(crate) fn allotment(&self) -> Allotment {
        Allotment {
            quotas: Quotas::from_fn(|quota| self.limit(quota)),
            is_on_disk: self.is_on_disk(),
        }
    }

    /// The most memory that it can come to hold.
    pub fn footprint(&self) -> u64 {
        let allotment = self.allotment();
        allotment
            .quotas
            .memory
            .saturating_add(allotment.tmpfs_bytes())
    }

    /// How many such containers the machine's memory holds.
    pub fn how_many_fit(&self) -> usize {
        (*MEMORY / self.footprint()).max(1) as usize
    }

    /// A copy for each of a trial's containers, with what each asks for. Those that ask for nothing
    /// share what is left of one job's default, and all together stay within the operator's quotas.
    pub fn divided(&self, asks: &[Quotas]) -> Vec<Self> {
        let figure = |own: Quotas, quota| {
            let given = self.quotas.of(quota);
            let most = given.unwrap_or_else(|| self.capacity.most(quota));
            let usual = given.unwrap_or_else(|| self.capacity.usual(quota));
            let asked = || {
                asks.iter()
                    .filter_map(|it| Some(u128::from(it.of(quota)?.min(most))))
            };
            let (all, silent) = (asks.len() as u128, (asks.len() - asked().count()) as u128);
            let left_of =
                |whole: u64| u128::from(whole).saturating_sub(asked().sum()) / silent.max(1);
            let mut each = left_of(usual).max(u128::from(usual) / all);
            if quota == Quota::Memory && all > 1 {
                each = each.max(left_of(most).min(MEMORY_OF_A_SERVICE));
            }
            let total = asked().sum::<u128>() + each * silent;
            let wanted = own.of(quota).map_or(each, |it| it.min(most).into());
            let figure = (wanted * u128::from(most) / total.max(most.into())) as u64;
            match quota {
                Quota::Processes => figure.max(1),
                Quota::Memory | Quota::Disk => whole_mebibytes(figure),
            }
        };
        let copy = |&own: &Quotas| {
            let share = Quotas::from_fn(|quota| Some(figure(own, quota)));
            let stated = |quota| own.of(quota).or(self.quotas.of(quota)).and(share.of(quota));
            Self {
                quotas: Quotas::from_fn(stated),
                share,
                ..self.clone()
            }
        };
        asks.iter().map(copy).collect()
    }
}

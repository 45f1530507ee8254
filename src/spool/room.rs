//! How a spool's room is divided among its lanes.

use std::sync::Arc;

use super::{LaneStatus, SpoolStatus};

#[derive(Default)]
pub struct Room {
    pub limit_bytes: u64,
    /// Half of the room is reserved for these lanes, in equal parts.
    pub reserved_for: Vec<Arc<str>>,
}

impl Room {
    /// The bytes that a lane may still add: what is free, less what is reserved for the others.
    pub fn left_for(&self, lane: &str, total_bytes: u64, used_by: impl Fn(&str) -> u64) -> u64 {
        let share = self.limit_bytes / 2 / self.reserved_for.len().max(1) as u64;
        let others = self.reserved_for.iter().filter(|other| ***other != *lane);
        let reserved: u64 = others.map(|other| share.saturating_sub(used_by(other))).sum();
        let free = self.limit_bytes.saturating_sub(total_bytes);
        // The lanes may have been filled before the shares were what they are now.
        free.saturating_sub(reserved).max(share.saturating_sub(used_by(lane)).min(free))
    }

    pub fn status(&self, lanes: Vec<LaneStatus>) -> SpoolStatus {
        let fullest = lanes.iter().max_by_key(|lane| lane.bytes).map(|lane| &*lane.lane);
        let fullest = fullest.or(self.reserved_for.first().map(|name| &**name)).unwrap_or_default();
        let used_by = |name: &str| lanes.iter().find(|it| it.lane == name).map_or(0, |it| it.bytes);
        let room_bytes = self.left_for(fullest, lanes.iter().map(|it| it.bytes).sum(), used_by);
        SpoolStatus { lanes, limit_bytes: self.limit_bytes, room_bytes, damaged_files: 0 }
    }
}

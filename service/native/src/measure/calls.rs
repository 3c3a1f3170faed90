//! A rank's part in one collective, as `Call` in `wire/_summaries.py` and as a row of `wire/_packing.py`.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::join::records::OpenTree;
use crate::names::Name;

const NULL: i64 = i64::MIN;
const WIDTH: usize = 19;
pub const ROW_BYTES: usize = 8 * WIDTH;

pub struct Totals {
    pub exposed_ns: i64,
    pub elsewhere_ns: i64,
    pub compute_ns: i64,
    pub input_ns: i64,
    pub disturbances: i64,
}

pub struct HostSide {
    pub name: Name,
    pub tasks: i64,
    pub launch_begin: Option<i64>,
    pub launch_end: Option<i64>,
    pub communication_begin: Option<i64>,
    pub communication_end: Option<i64>,
    pub queued: Option<i64>,
}

impl HostSide {
    pub fn of(tree: &OpenTree, began_ns: i64, queued: Option<i64>) -> Self {
        let (launch, first) = (&tree.launch, &tree.communications[0].span);
        let last = tree.communications.last().map_or(first, |claimed| &claimed.span);
        let before = |time_ns: i64, synthetic: bool| (!tree.captured && !synthetic).then_some(began_ns - time_ns);
        Self {
            name: launch.name.clone(),
            tasks: tree.tasks.len() as i64,
            launch_begin: before(launch.begin_ns, launch.synthetic),
            launch_end: before(launch.end_ns, launch.synthetic),
            communication_begin: before(first.begin_ns, first.synthetic),
            communication_end: before(last.end_ns, first.synthetic),
            queued,
        }
    }
}

pub struct Call {
    pub group: Name,
    pub seq: i64,
    pub run: u64,
    pub op: Name,
    pub group_size: Option<i64>,
    pub bytes: Option<i64>,
    pub dtype: Name,
    pub uneven: bool,
    pub guessed: bool,
    pub starts_step: bool,
    pub begin_ns: i64,
    pub duration_ns: i64,
    pub totals: Option<Totals>,
    pub host: Option<HostSide>,
    pub step: Option<i64>,
    pub awaited: bool,
}

impl Call {
    pub fn fits_a_row(&self) -> bool {
        self.totals.is_some() && self.host.is_some() && !self.guessed && i64::try_from(self.run).is_ok()
    }

    /// None for what cannot be matched across ranks.
    pub fn of(tree: &OpenTree, run: u64, starts_step: bool) -> Option<Self> {
        let info = tree.info.as_ref().filter(|info| !info.group.is_null() && !info.is_point_to_point())?;
        Some(Self {
            seq: info.seq?,
            group: info.group.clone(),
            run: if tree.captured { run } else { 0 },
            op: info.op.clone(),
            group_size: info.group_size,
            bytes: info.bytes,
            dtype: info.dtype.clone(),
            uneven: info.uneven,
            guessed: info.guessed,
            starts_step,
            begin_ns: 0,
            duration_ns: 0,
            totals: None,
            host: None,
            step: None,
            awaited: false,
        })
    }
}

type Kind<'a> = (&'a Name, &'a Name, Option<i64>, &'a Name, bool, bool, &'a Name);

#[derive(Default)]
pub struct Packed<'a> {
    pub kinds: IndexSet<Kind<'a>, RandomState>,
    pub rows: Vec<u8>,
}

impl<'a> Packed<'a> {
    /// False for a call that has to stay as it is.
    pub fn add(&mut self, call: &'a Call) -> bool {
        let (Some(totals), Some(host), true) = (&call.totals, &call.host, call.fits_a_row()) else { return false };
        let kind = (&call.group, &call.op, call.group_size, &call.dtype, call.uneven, call.awaited, &host.name);
        let row: [i64; WIDTH] = [
            self.kinds.insert_full(kind).0 as i64,
            call.run as i64,
            call.seq,
            call.bytes.unwrap_or(NULL),
            call.starts_step.into(),
            call.step.unwrap_or(NULL),
            call.begin_ns,
            call.duration_ns,
            totals.disturbances,
            totals.exposed_ns,
            totals.elsewhere_ns,
            totals.compute_ns,
            totals.input_ns,
            host.tasks,
            host.launch_begin.unwrap_or(NULL),
            host.launch_end.unwrap_or(NULL),
            host.communication_begin.unwrap_or(NULL),
            host.communication_end.unwrap_or(NULL),
            host.queued.unwrap_or(NULL),
        ];
        self.rows.extend_from_slice(row.map(i64::to_le_bytes).as_flattened());
        true
    }
}

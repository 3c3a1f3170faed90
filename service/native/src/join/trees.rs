//! What a finished run of a tree amounts to: its time on the device, and its JSON, byte for byte as Python's.

use super::records::{OpenTree, Tasks};
use super::results::Finished;
use crate::events::Span;
use crate::names::{Name, json_of};

pub fn device_span(tree: &OpenTree, run: u64, executions: &[Option<Span>], tasks: &Tasks) -> Option<Span> {
    if let [only] = executions {
        return *only;
    }
    let (mut masters, mut slaves): (Option<Span>, Option<Span>) = (None, None);
    for (id, execution) in tree.tasks.iter().zip(executions) {
        let task = &tasks[*id].task;
        if run > 1 && task.aging {
            continue;
        }
        let ran = (*execution)?;
        let all = if task.master { &mut masters } else { &mut slaves }.get_or_insert(ran);
        (all.begin_ns, all.end_ns) = (all.begin_ns.min(ran.begin_ns), all.end_ns.max(ran.end_ns));
    }
    masters.or(slaves)
}

trait Json {
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! integers {
    ($($kind:ty),*) => {$(
        impl Json for $kind {
            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(itoa::Buffer::new().format(*self).as_bytes());
            }
        }
    )*};
}
integers!(i64, u64, i128);

impl Json for Option<i64> {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Some(number) => number.write(out),
            None => "null".write(out),
        }
    }
}

/// Text that is JSON already.
impl Json for str {
    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

impl Json for Name {
    fn write(&self, out: &mut Vec<u8>) {
        self.json().write(out);
    }
}

macro_rules! json {
    ($out:expr; $($part:expr),* $(,)?) => {{ $($part.write($out);)* }};
}

/// What all of a source's trees have in common.
pub struct Header {
    before_launch_id: String,
    since: String,
    before_thread: String,
}

impl Header {
    pub fn new(job: &str, attempt: &str, rank: i64, source: &str) -> Self {
        let (job, attempt, mut source) = (json_of(job), json_of(attempt), json_of(source));
        source.pop();
        Self {
            before_launch_id: format!(r#"{{"id":{source}:"#),
            since: String::new(),
            before_thread: format!(r#"","job":{job},"attempt":{attempt},"rank":{rank},"thread":"#),
        }
    }

    pub fn number_from(&mut self, first_seq: i64) {
        self.since = if first_seq == 0 { String::new() } else { format!("@{first_seq}") };
    }

    /// All but the value of `operator`, which may not be known yet.
    pub fn begin_tree(&self, tree: &OpenTree, run: &Finished, ran: &[Option<Span>], tasks: &Tasks, out: &mut Vec<u8>) {
        let (info, launch, mut ran) = (tree.described(), &tree.launch, ran.iter());
        let launch_id = (i128::from(launch.thread) << 32) + i128::from(tree.number);
        let (begin_ns, end_ns) = (!launch.synthetic).then_some((launch.begin_ns, launch.end_ns)).unzip();
        let (device_begin_ns, device_end_ns) = run.span.map(|span| (span.begin_ns, span.end_ns)).unzip();
        json!(out;
            self.before_launch_id, launch_id, ":", run.run, self.since, self.before_thread, launch.thread,
            r#","launch_id":"#, launch_id, r#","run":"#, run.run, r#","name":"#, launch.name,
            r#","op":"#, info.op, r#","group":"#, info.group, r#","group_size":"#, info.group_size,
            r#","seq":"#, info.seq, r#","bytes":"#, info.bytes, r#","dtype":"#, info.dtype,
            r#","peer":"#, info.peer, r#","algorithm":"#, info.algorithm,
            r#","begin_ns":"#, begin_ns, r#","end_ns":"#, end_ns,
            r#","device_begin_ns":"#, device_begin_ns, r#","device_end_ns":"#, device_end_ns,
            r#","communications":["#,
        );
        for claimed in &tree.communications {
            let host = &claimed.span;
            let (begin_ns, end_ns) = (!host.synthetic).then_some((host.begin_ns, host.end_ns)).unzip();
            json!(out; r#"{"name":"#, host.name, r#","begin_ns":"#, begin_ns, r#","end_ns":"#, end_ns, r#","tasks":["#);
            for (id, span) in claimed.tasks.iter().zip(&mut ran) {
                let task = &tasks[*id].task;
                let time_ns = (!(host.synthetic && launch.synthetic)).then_some(task.time_ns);
                let (begin_ns, end_ns) = span.map(|span| (span.begin_ns, span.end_ns)).unzip();
                json!(out;
                    r#"{"device":"#, task.device, r#","stream":"#, task.stream, r#","task":"#, task.task,
                    r#","name":"#, task.name, if task.master { r#","master":true"# } else { r#","master":false"# },
                    r#","time_ns":"#, time_ns, r#","begin_ns":"#, begin_ns, r#","end_ns":"#, end_ns, "},",
                );
            }
            out.pop();
            json!(out; "]},");
        }
        out.pop();
        json!(out; r#"],"operator":"#);
    }
}

/// With a comma after it.
pub fn end_tree(tree: &OpenTree, out: &mut Vec<u8>) {
    json!(out; tree.operator, "},");
}

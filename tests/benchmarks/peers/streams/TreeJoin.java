import com.fasterxml.jackson.annotation.JsonFormat;
import com.fasterxml.jackson.core.JsonGenerator;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;

/** One source's state and the join over it: the twin of join.py. */
@JsonFormat(shape = JsonFormat.Shape.ARRAY)
final class TreeJoin {
  @JsonFormat(shape = JsonFormat.Shape.ARRAY)
  static final class Claimed {
    public Frame.Event span;
    public List<Frame.Event> tasks;
  }

  @JsonFormat(shape = JsonFormat.Shape.ARRAY)
  static final class Cache {
    public List<Frame.Event> tasks = new ArrayList<>(), infos = new ArrayList<>();
    public List<Claimed> communications = new ArrayList<>();
    public long trees;
  }

  @JsonFormat(shape = JsonFormat.Shape.ARRAY)
  static final class Tree {
    public Frame.Event launch, info;
    public List<Claimed> communications = new ArrayList<>();
    public HashMap<Long, Frame.Event> ran = new HashMap<>();
    public long id, size, run = 1;
    public boolean captured;
  }

  public long seq = -1;
  public HashMap<Long, Cache> threads = new HashMap<>();
  public HashMap<Long, Tree> waiting = new HashMap<>();
  public HashMap<Long, Long> owners = new HashMap<>();
  public HashMap<Long, Frame.Event> early = new HashMap<>();
  public HashSet<Long> compute = new HashSet<>();

  private Frame frame;
  private JsonGenerator out;
  private int finished;

  /** Writes the trees that a frame finishes, and returns how many. */
  int add(Frame frame, JsonGenerator out) throws IOException {
    if (frame.seq <= seq) return 0;
    this.frame = frame;
    this.out = out;
    seq = frame.seq;
    finished = 0;
    for (Frame.Event e : frame.events) {
      if (e.kind == Frame.EXECUTION) {
        Long key = e.key();
        if (compute.remove(key)) continue;
        if (owners.containsKey(key)) ran(key, e);
        else early.put(key, e);
        continue;
      }
      Cache cache = threads.computeIfAbsent(e.thread, thread -> new Cache());
      if (e.kind == Frame.TASK) cache.tasks.add(e);
      else if (e.kind == Frame.OP_INFO) cache.infos.add(e);
      else if (e.kind == Frame.COMMUNICATION) {
        Claimed claimed = new Claimed();
        claimed.span = e;
        claimed.tasks = take(cache.tasks, e);
        if (!claimed.tasks.isEmpty()) cache.communications.add(claimed);
      } else if (cache.communications.isEmpty() || !open(cache, e)) {
        for (Frame.Event task : take(cache.tasks, e)) if (early.remove(task.key()) == null) compute.add(task.key());
      }
    }
    if (frame.ended) {
      for (Tree tree : waiting.values()) if (!tree.captured) write(tree);
      List.of(threads, waiting, owners, early).forEach(HashMap::clear);
      compute.clear();
    }
    return finished;
  }

  private static List<Frame.Event> take(List<Frame.Event> records, Frame.Event span) {
    List<Frame.Event> inside = new ArrayList<>(1);
    records.removeIf(record -> span.begin <= record.begin && record.begin <= span.end && inside.add(record));
    return inside;
  }

  private boolean open(Cache cache, Frame.Event launch) throws IOException {
    Tree tree = new Tree();
    cache.communications.removeIf(
        c -> launch.begin <= c.span.begin && c.span.end <= launch.end && tree.communications.add(c));
    if (tree.communications.isEmpty()) return false;
    List<Frame.Event> infos = take(cache.infos, launch);
    tree.launch = launch;
    tree.info = infos.isEmpty() ? new Frame.Event() : infos.get(0);
    tree.id = (launch.thread << 32) + cache.trees++;
    tree.captured = !tree.communications.get(0).tasks.get(0).aging;
    for (Claimed claimed : tree.communications) tree.size += claimed.tasks.size();
    waiting.put(tree.id, tree);
    for (Claimed claimed : tree.communications) {
      for (Frame.Event task : claimed.tasks) {
        Long key = task.key();
        owners.put(key, tree.id);
        Frame.Event execution = early.remove(key);
        if (execution != null) ran(key, execution);
      }
    }
    return true;
  }

  private void ran(Long key, Frame.Event execution) throws IOException {
    Tree tree = waiting.get(owners.get(key));
    tree.ran.put(key, execution);
    if (!tree.captured) owners.remove(key);
    if (tree.ran.size() < tree.size) return;
    write(tree);
    tree.run++;
    tree.ran.clear();
    if (!tree.captured) waiting.remove(tree.id);
  }

  private void write(Tree tree) throws IOException {
    finished++;
    long begin = Long.MAX_VALUE, end = -1;
    out.writeStartObject();
    out.writeStringField("id", frame.source + ":" + Long.toUnsignedString(tree.id) + ":" + tree.run);
    out.writeStringField("job", frame.job);
    out.writeStringField("attempt", frame.attempt);
    out.writeNumberField("rank", frame.rank);
    out.writeNumberField("thread", tree.launch.thread);
    out.writeNumberField("launch_id", tree.id);
    out.writeNumberField("run", tree.run);
    out.writeStringField("op", tree.info.name);
    out.writeStringField("group", tree.info.group);
    number("group_size", tree.info.groupSize);
    number("seq", tree.info.seq);
    number("bytes", tree.info.bytes);
    out.writeStringField("dtype", tree.info.dtype);
    number("peer", tree.info.peer);
    out.writeStringField("algorithm", tree.info.algorithm);
    span(tree.launch);
    out.writeArrayFieldStart("communications");
    for (Claimed claimed : tree.communications) {
      out.writeStartObject();
      span(claimed.span);
      out.writeArrayFieldStart("tasks");
      for (Frame.Event task : claimed.tasks) {
        Frame.Event ran = tree.ran.get(task.key());
        out.writeStartObject();
        out.writeNumberField("device", task.device);
        out.writeNumberField("stream", task.stream);
        out.writeNumberField("task", task.task);
        out.writeStringField("name", task.name);
        out.writeBooleanField("master", task.master);
        out.writeNumberField("time_ns", task.begin);
        number("begin_ns", ran == null ? null : ran.begin);
        number("end_ns", ran == null ? null : ran.end);
        out.writeEndObject();
        if (ran != null && task.master) {
          begin = Math.min(begin, ran.begin);
          end = Math.max(end, ran.end);
        }
      }
      out.writeEndArray();
      out.writeEndObject();
    }
    out.writeEndArray();
    boolean whole = tree.ran.size() == tree.size && end >= 0;
    number("device_begin_ns", whole ? begin : null);
    number("device_end_ns", whole ? end : null);
    out.writeNullField("operator");
    out.writeEndObject();
  }

  private void span(Frame.Event span) throws IOException {
    out.writeStringField("name", span.name);
    out.writeNumberField("begin_ns", span.begin);
    out.writeNumberField("end_ns", span.end);
  }

  private void number(String name, Long value) throws IOException {
    if (value == null) out.writeNullField(name);
    else out.writeNumberField(name, value);
  }
}

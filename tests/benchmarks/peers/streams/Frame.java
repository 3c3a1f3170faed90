import com.fasterxml.jackson.annotation.JsonFormat;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.msgpack.core.MessagePack;
import org.msgpack.core.MessageUnpacker;

/** A compact frame, as far as the tree join needs it. */
final class Frame {
  static final int TASK = 1, COMMUNICATION = 2, LAUNCH = 3, EXECUTION = 4, OP_INFO = 5;

  /** Any kind of event. An instant has its time in `begin`. */
  @JsonFormat(shape = JsonFormat.Shape.ARRAY)
  static final class Event {
    int kind;
    int[] texts;
    public long thread, begin, end, device, stream, task, batch;
    public boolean aging = true, master = true;
    public String name, group, dtype, algorithm;
    public Long groupSize, seq, bytes, peer;

    /** A 64-bit hash stands for a task's identity. */
    long key() {
      long odd = 0x9E3779B97F4A7C15L;
      return ((device * odd + stream) * odd + batch) * odd + task;
    }
  }

  String job, source, attempt = "";
  long rank, seq;
  int count;
  boolean ended;
  final List<Event> events = new ArrayList<>();

  private final MessageUnpacker in;
  private int left;

  Frame(byte[] data) throws IOException {
    in = MessagePack.newDefaultUnpacker(data);
    int fields = in.unpackArrayHeader();
    in.skipValue();
    job = in.unpackString();
    rank = in.unpackLong();
    source = in.unpackString();
    seq = in.unpackLong();
    count = fields > 5 ? in.unpackArrayHeader() : 0;
    for (int i = 0; i < count; i++) readEvent();
    String[] strings = new String[fields > 6 ? in.unpackArrayHeader() : 0];
    for (int i = 0; i < strings.length; i++) strings[i] = in.unpackString();
    if (fields > 7) attempt = in.unpackString();
    if (fields > 19) {
      in.skipValue(11);
      ended = !in.tryUnpackNil();
    }
    for (Event e : events) {
      if (e.texts == null) continue;
      e.name = text(strings, e.texts[0]);
      if (e.kind == OP_INFO) {
        e.group = text(strings, e.texts[1]);
        e.dtype = text(strings, e.texts[2]);
        e.algorithm = text(strings, e.texts[3]);
      }
    }
  }

  private void readEvent() throws IOException {
    left = in.unpackArrayHeader();
    int kind = (int) number();
    if (kind <= OP_INFO) {
      Event e = new Event();
      e.kind = kind;
      switch (kind) {
        case TASK -> {
          e.thread = number();
          e.begin = number();
          e.device = number();
          e.stream = number();
          e.task = number();
          e.texts = new int[] {index()};
          e.aging = flag();
          e.batch = number();
          e.master = flag();
        }
        case EXECUTION -> {
          e.device = number();
          e.stream = number();
          e.task = number();
          e.begin = number();
          e.end = number();
          e.batch = number();
        }
        case OP_INFO -> {
          e.thread = number();
          e.begin = number();
          int op = index(), group = index();
          e.groupSize = optional();
          e.seq = optional();
          e.bytes = optional();
          int dtype = index();
          flag();
          e.peer = optional();
          e.texts = new int[] {op, group, dtype, index()};
        }
        default -> {
          e.thread = number();
          e.begin = number();
          e.end = number();
          e.texts = new int[] {index()};
        }
      }
      events.add(e);
    }
    if (left > 0) in.skipValue(left);
  }

  private long number() throws IOException {
    return left-- > 0 ? in.unpackLong() : 0;
  }

  private boolean flag() throws IOException {
    return left-- <= 0 || in.unpackBoolean();
  }

  private Long optional() throws IOException {
    return left-- <= 0 || in.tryUnpackNil() ? null : in.unpackLong();
  }

  private int index() throws IOException {
    return left-- <= 0 || in.tryUnpackNil() ? -1 : in.unpackInt();
  }

  private static String text(String[] strings, int index) {
    return index < 0 ? null : strings[index];
  }
}

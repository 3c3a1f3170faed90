import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.dataformat.smile.SmileFactory;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The tree join on Kafka Streams. Arguments: BROKERS PREFIX STATE_FOLDER CHECKPOINT_SECONDS.
 *
 * <p>One processor, keyed by source, with a cached RocksDB store and a changelog topic.
 */
public final class Main {
  private static final ObjectMapper SMILE = new ObjectMapper(new SmileFactory());
  private static final JsonFactory JSON = new JsonFactory();
  private static final AtomicLong EVENTS = new AtomicLong(), TREES = new AtomicLong();

  static final class Joiner extends ContextualFixedKeyProcessor<String, byte[], byte[]> {
    private final ByteArrayOutputStream batch = new ByteArrayOutputStream();
    private KeyValueStore<String, byte[]> store;

    @Override
    public void process(FixedKeyRecord<String, byte[]> record) {
      if (store == null) store = context().getStateStore("join");
      try {
        Frame frame = new Frame(record.value());
        byte[] saved = store.get(record.key());
        TreeJoin join = saved == null ? new TreeJoin() : SMILE.readValue(saved, TreeJoin.class);
        int trees;
        batch.reset();
        try (JsonGenerator out = JSON.createGenerator(batch)) {
          out.writeStartObject();
          out.writeNumberField("version", 1);
          out.writeArrayFieldStart("trees");
          trees = join.add(frame, out);
          out.writeEndArray();
          out.writeEndObject();
        }
        store.put(record.key(), SMILE.writeValueAsBytes(join));
        if (trees > 0) context().forward(record.withValue(batch.toByteArray()));
        TREES.addAndGet(trees);
        EVENTS.addAndGet(frame.count);
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
  }

  public static void main(String[] arguments) {
    String prefix = arguments[1];
    Properties settings = new Properties();
    settings.put("bootstrap.servers", arguments[0]);
    settings.put("application.id", prefix);
    settings.put("state.dir", arguments[2]);
    settings.put("commit.interval.ms", 1000 * Integer.parseInt(arguments[3]));
    settings.put("statestore.cache.max.bytes", 64 << 20);
    settings.put("consumer.session.timeout.ms", 120_000);
    settings.put("consumer.fetch.max.wait.ms", 100);
    settings.put("producer.compression.type", "zstd");
    settings.put("producer.batch.size", 1 << 19);

    StreamsBuilder builder = new StreamsBuilder();
    builder.addStateStore(
        Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("join"), Serdes.String(), Serdes.ByteArray())
            .withCachingEnabled());
    builder.stream(prefix + ".events", Consumed.with(Serdes.String(), Serdes.ByteArray()))
        .processValues(Joiner::new, "join")
        .to(prefix + ".trees", Produced.with(Serdes.String(), Serdes.ByteArray()));
    KafkaStreams streams = new KafkaStreams(builder.build(), settings);
    streams.setStateListener((now, before) -> {
      if (now == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
    });
    streams.start();

    for (Scanner questions = new Scanner(System.in); questions.hasNextLine(); questions.nextLine()) {
      System.out.println(EVENTS.get() + " " + TREES.get());
    }
    Runtime.getRuntime().halt(0);
  }
}

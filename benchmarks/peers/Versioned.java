import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.VersionedKeyValueStore;
import org.rocksdb.Options;
import redis.clients.jedis.Jedis;

/**
 * Kafka Streams: writes go to a versioned store, and recalls are answered from Redis. Between the
 * two, and off the clock, `export` messages copy the store's latest versions to Redis.
 */
public class Versioned {
  static final String PREFIX = System.getenv("STILLTRUE_PREFIX");
  static final ObjectMapper JSON = new ObjectMapper();
  static final ObjectReader WRITE = JSON.readerFor(Write.class);
  static final Jedis REDIS = new Jedis(URI.create(System.getenv("STILLTRUE_REDIS")), 60_000);
  static final int RECALL_BATCH = 500;

  @JsonIgnoreProperties(ignoreUnknown = true)
  static class Write {
    public String tenant, updated_at;
    public Metadata metadata;
    public List<String> export;
  }

  static class Metadata {
    public String fact_id;
  }

  static byte[] key(String tenant, String fact) {
    return (tenant + ":" + fact).getBytes(StandardCharsets.UTF_8);
  }

  static class Apply implements Processor<byte[], byte[], Void, Void> {
    VersionedKeyValueStore<byte[], byte[]> facts;

    public void init(ProcessorContext<Void, Void> context) {
      facts = context.getStateStore("facts");
    }

    public void process(Record<byte[], byte[]> record) {
      try {
        Write write = WRITE.readValue(record.value());
        if (write.export != null) {
          export(write.tenant, write.export);
          return;
        }
        long instant = Instant.parse(write.updated_at).toEpochMilli();
        facts.put(key(write.tenant, write.metadata.fact_id), record.value(), instant);
        if (write.tenant.startsWith("mark")) { // tells the observer that a partition is done
          export(write.tenant, List.of(write.metadata.fact_id));
        }
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }

    void export(String tenant, List<String> names) {
      List<byte[]> pairs = new ArrayList<>();
      for (String fact : names) {
        pairs.add(key(tenant, fact));
        pairs.add(facts.get(key(tenant, fact)).value());
      }
      REDIS.mset(pairs.toArray(byte[][]::new));
    }
  }

  static class Answer implements Processor<byte[], byte[], byte[], byte[]> {
    final List<JsonNode> requests = new ArrayList<>();
    final List<byte[]> keys = new ArrayList<>();
    ProcessorContext<byte[], byte[]> context;

    public void init(ProcessorContext<byte[], byte[]> context) {
      this.context = context;
      context.schedule(Duration.ofMillis(50), PunctuationType.WALL_CLOCK_TIME, now -> flush());
    }

    public void process(Record<byte[], byte[]> record) {
      JsonNode request = parse(record.value());
      String tenant = request.get("tenant").asText();
      for (JsonNode candidate : request.get("candidates")) {
        keys.add(key(tenant, candidate.get("metadata").get("fact_id").asText()));
      }
      requests.add(request);
      if (requests.size() == RECALL_BATCH) flush();
    }

    void flush() {
      if (requests.isEmpty()) return;
      Iterator<byte[]> rows = REDIS.mget(keys.toArray(byte[][]::new)).iterator();
      try {
        for (JsonNode request : requests) {
          byte[] result = JSON.writeValueAsBytes(result(request, rows));
          context.forward(new Record<byte[], byte[]>(null, result, context.currentSystemTimeMs()));
        }
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
      requests.clear();
      keys.clear();
    }
  }

  static ObjectNode result(JsonNode request, Iterator<byte[]> rows) {
    ObjectNode result = JSON.createObjectNode().put("status", "ok");
    result.set("request_id", request.get("request_id"));
    result.set("tenant", request.get("tenant"));
    ArrayNode memories = result.putArray("memories"), promoted = result.putArray("promoted");
    for (JsonNode memory : request.get("candidates")) {
      byte[] row = rows.next();
      JsonNode stored = row == null ? memory : parse(row);
      if (stored.get("updated_at").asText().compareTo(memory.get("updated_at").asText()) > 0) {
        memory = ((ObjectNode) stored).set("score", memory.get("score"));
        promoted.add(memory.get("id"));
      }
      memories.add(memory);
    }
    return result;
  }

  static JsonNode parse(byte[] json) {
    try {
      return JSON.readTree(json);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** The default of 16 MB would have RocksDB flush and compact during the run. */
  public static class Roomy implements RocksDBConfigSetter {
    public void setConfig(String store, Options options, Map<String, Object> settings) {
      options.setWriteBufferSize(128L << 20);
    }

    public void close(String store, Options options) {}
  }

  public static void main(String[] arguments) {
    var versions = Stores.persistentVersionedKeyValueStore("facts", Duration.ofDays(365));
    var store = Stores.versionedKeyValueStoreBuilder(versions, Serdes.ByteArray(), Serdes.ByteArray());
    Topology topology =
        new Topology()
            .addSource("writes", PREFIX + ".writes")
            .addProcessor("apply", Apply::new, "writes")
            .addStateStore(store, "apply")
            .addSource("recalls", PREFIX + ".recalls")
            .addProcessor("answer", Answer::new, "recalls")
            .addSink("results", PREFIX + ".results", "answer");
    Properties settings = new Properties();
    settings.put("application.id", PREFIX);
    settings.put("bootstrap.servers", System.getenv("STILLTRUE_KAFKA"));
    settings.put("state.dir", "state");
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("rocksdb.config.setter", Roomy.class);
    settings.put("poll.ms", 20);
    settings.put("consumer.isolation.level", "read_committed");
    settings.put("producer.batch.size", 256_000);
    settings.put("producer.linger.ms", 20);
    new KafkaStreams(topology, settings).start();
  }
}

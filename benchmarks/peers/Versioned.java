import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.time.Duration;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.VersionedKeyValueStore;
import org.apache.kafka.streams.state.VersionedRecord;
import org.rocksdb.Options;
import redis.clients.jedis.JedisPooled;

/**
 * Kafka Streams. A versioned store holds each fact's writes, and a plain one each record's fact.
 * Writes and recalls are both keyed by tenant, so a recall is answered from its own task's stores.
 * The argument is the number of stream threads.
 */
public class Versioned {
  static final String PREFIX = System.getenv("STILLTRUE_PREFIX");
  static final ObjectMapper JSON = new ObjectMapper();
  static final ObjectReader WRITE = JSON.readerFor(Write.class);
  static final JedisPooled REDIS = new JedisPooled(URI.create(System.getenv("STILLTRUE_REDIS")));
  static final byte[] DELETED = {};

  @JsonIgnoreProperties(ignoreUnknown = true)
  static class Write {
    public String op, tenant, id, updated_at;
    public Metadata metadata;
  }

  static class Metadata {
    public String fact_id;
  }

  abstract static class Step implements Processor<byte[], byte[], byte[], byte[]> {
    ProcessorContext<byte[], byte[]> context;
    VersionedKeyValueStore<String, byte[]> facts;
    KeyValueStore<String, String> factOf;

    public void init(ProcessorContext<byte[], byte[]> context) {
      this.context = context;
      facts = context.getStateStore("facts");
      factOf = context.getStateStore("records");
    }

    public void process(Record<byte[], byte[]> record) {
      try {
        handle(record);
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }

    abstract void handle(Record<byte[], byte[]> record) throws IOException;
  }

  static class Apply extends Step {
    void handle(Record<byte[], byte[]> record) throws IOException {
      Write write = WRITE.readValue(record.value());
      String key = write.tenant + "#" + write.id;
      if (write.op != null) {
        delete(factOf.get(key), write.id);
        return;
      }
      String fact = write.tenant + ":" + write.metadata.fact_id;
      long instant = OffsetDateTime.parse(write.updated_at).toInstant().toEpochMilli();
      facts.put(fact, record.value(), instant);
      factOf.putIfAbsent(key, fact);
      if (write.tenant.startsWith("mark")) { // tells the observer that a partition is done
        REDIS.set(fact, "");
      }
    }

    /** Marks the fact just after the deleted version, so that any later version still wins. */
    void delete(String fact, String id) throws IOException {
      VersionedRecord<byte[]> latest = fact == null ? null : facts.get(fact);
      if (latest == null || latest.value().length == 0) return;
      if (WRITE.<Write>readValue(latest.value()).id.equals(id)) {
        facts.put(fact, DELETED, latest.timestamp() + 1);
      }
    }
  }

  static class Answer extends Step {
    void handle(Record<byte[], byte[]> record) throws IOException {
      JsonNode request = JSON.readTree(record.value());
      ObjectNode result = JSON.createObjectNode().put("status", "ok");
      result.set("request_id", request.get("request_id"));
      result.set("tenant", request.get("tenant"));
      ArrayNode memories = result.putArray("memories"), promoted = result.putArray("promoted");
      ArrayNode withheld = result.putArray("withheld");
      boolean withPremises = request.get("current_fact_resolver").has("include_premises");
      ArrayNode premises = withPremises ? result.putArray("premises") : null;
      for (var group : byFact(request).entrySet()) {
        List<JsonNode> candidates = group.getValue();
        VersionedRecord<byte[]> latest = facts.get(group.getKey());
        if (latest == null) {
          memories.addAll(candidates);
        } else if (latest.value().length == 0) {
          for (JsonNode candidate : candidates) withheld.addObject().set("id", candidate.get("id"));
        } else {
          ObjectNode stored = (ObjectNode) JSON.readTree(latest.value());
          JsonNode id = stored.get("id"), date = stored.get("updated_at");
          JsonNode memory = find(candidates, id, date);
          if (memory == null) {
            memory = stored.set("score", candidates.get(0).get("score"));
            promoted.add(id);
          }
          memories.add(memory);
          if (withPremises) {
            ObjectNode premise = premises.addObject().put("kind", "record");
            premise.set("id", id);
            premise.set("version", date);
          }
        }
      }
      context.forward(record.withValue(JSON.writeValueAsBytes(result)));
    }

    Map<String, List<JsonNode>> byFact(JsonNode request) {
      String tenant = request.get("tenant").asText();
      Map<String, List<JsonNode>> groups = new LinkedHashMap<>();
      for (JsonNode candidate : request.get("candidates")) {
        String key;
        if (candidate.has("metadata")) {
          key = tenant + ":" + candidate.get("metadata").get("fact_id").asText();
        } else {
          String record = tenant + "#" + candidate.get("id").asText(), fact = factOf.get(record);
          key = fact == null ? record : fact;
        }
        groups.computeIfAbsent(key, unused -> new ArrayList<>()).add(candidate);
      }
      return groups;
    }

    static JsonNode find(List<JsonNode> candidates, JsonNode id, JsonNode date) {
      for (JsonNode candidate : candidates) {
        JsonNode own = candidate.get("updated_at");
        if (candidate.get("id").equals(id) && (own == null || own.equals(date))) return candidate;
      }
      return null;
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
    var facts = Stores.versionedKeyValueStoreBuilder(versions, Serdes.String(), Serdes.ByteArray());
    var inMemory = Stores.inMemoryKeyValueStore("records");
    var records = Stores.keyValueStoreBuilder(inMemory, Serdes.String(), Serdes.String());
    Topology topology =
        new Topology()
            .addSource("writes", PREFIX + ".writes")
            .addProcessor("apply", Apply::new, "writes")
            .addSource("recalls", PREFIX + ".recalls")
            .addProcessor("answer", Answer::new, "recalls")
            .addStateStore(facts, "apply", "answer")
            .addStateStore(records, "apply", "answer")
            .addSink("results", PREFIX + ".results", "answer");
    Properties settings = new Properties();
    settings.put("application.id", PREFIX);
    settings.put("bootstrap.servers", System.getenv("STILLTRUE_KAFKA"));
    settings.put("state.dir", "state");
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("rocksdb.config.setter", Roomy.class);
    settings.put("num.stream.threads", Integer.parseInt(arguments[0]));
    settings.put("poll.ms", 20);
    settings.put("max.task.idle.ms", -1); // neither topic waits for the other
    settings.put("consumer.heartbeat.interval.ms", 500);
    settings.put("consumer.isolation.level", "read_committed");
    settings.put("producer.batch.size", 256_000);
    settings.put("producer.linger.ms", 20);
    new KafkaStreams(topology, settings).start();
  }
}

// A launchtree producer that needs only ../README.md and librdkafka.
//
//   g++ -std=c++17 -pthread producer.cpp -lrdkafka -o producer
//   ./producer BROKERS TOPIC JOB ATTEMPT RANK WORLD_SIZE CALLS CALL_MS
//
// It plays one rank that makes CALLS all-reduces, each a sleep of CALL_MS. The rank's thread only
// appends to a bounded buffer. A second thread makes frames of it, and so keeps sending
// heartbeats while the rank is stuck in a call.

#include <librdkafka/rdkafka.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>

// As much of MessagePack as a frame needs. Any width is allowed, so there are two of each.
struct Packer {
  std::string bytes;

  template <class... Values>
  void values(const Values&... each) { (put(each), ...); }
  template <class... Values>
  void array(const Values&... each) { begin_array(sizeof...(each)), values(each...); }
  void begin_array(uint64_t size) { head(size, 16, 0x90, 0xdd, 4); }
  void begin_map(uint64_t size) { head(size, 16, 0x80, 0xdf, 4); }

 private:
  void put(uint64_t natural) { head(natural, 128, 0x00, 0xcf, 8); }
  void put(const std::string& text) { head(text.size(), 32, 0xa0, 0xdb, 4), bytes += text; }
  template <class Value>
  void put(const std::optional<Value>& value) { value ? put(*value) : bytes.push_back('\xc0'); }

  void head(uint64_t value, uint64_t short_limit, int short_mark, int long_mark, int width) {
    if (value < short_limit) return bytes.push_back(static_cast<char>(short_mark | value));
    bytes.push_back(static_cast<char>(long_mark));
    while (width--) bytes.push_back(static_cast<char>(value >> 8 * width));
  }
};

enum Tag { TASK = 1, COMMUNICATION = 2, LAUNCH = 3, EXECUTION = 4, OP_INFO = 5 };
enum StringIndex { ALL_REDUCE, WORLD, FLOAT32 };  // Into the table that every frame carries.
constexpr uint64_t THREAD = 1, DEVICE = 0, STREAM = 7, BYTES = 4 << 20;
constexpr uint64_t MAX_EVENTS = 10'000;  // Keeps a frame under Kafka's limit on a record.
constexpr auto FRAME_INTERVAL = std::chrono::milliseconds(250);
const std::optional<uint64_t> UNKNOWN;

uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Writes one source's records to a topic, in order and without waiting.
class Kafka {
 public:
  Kafka(const std::string& brokers, const std::string& topic) : topic_(topic) {
    char error[512];
    rd_kafka_conf_t* conf = rd_kafka_conf_new();
    const char* settings[][2] = {{"bootstrap.servers", brokers.c_str()},
                                 {"enable.idempotence", "true"},
                                 {"compression.type", "lz4"},
                                 {"queue.buffering.max.kbytes", "16384"}};
    for (auto [name, value] : settings)
      if (rd_kafka_conf_set(conf, name, value, error, sizeof error) != RD_KAFKA_CONF_OK)
        throw std::runtime_error(error);
    rd_kafka_conf_set_opaque(conf, this);
    rd_kafka_conf_set_dr_msg_cb(conf, [](rd_kafka_t*, const rd_kafka_message_t* record, void* self) {
      if (!record->err) --static_cast<Kafka*>(self)->undelivered_;
    });
    client_ = rd_kafka_new(RD_KAFKA_PRODUCER, conf, error, sizeof error);
    if (!client_) throw std::runtime_error(error);
  }
  ~Kafka() { rd_kafka_destroy(client_); }

  // A frame that is refused or times out leaves a gap in `seq`, which the service counts.
  void send(const std::string& key, std::string frame) {
    ++undelivered_;
    rd_kafka_producev(client_, RD_KAFKA_V_TOPIC(topic_.c_str()),
                      RD_KAFKA_V_KEY(key.data(), key.size()),
                      RD_KAFKA_V_VALUE(frame.data(), frame.size()),
                      RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_END);
    rd_kafka_poll(client_, 0);
  }

  // Waits a bounded time, and says how many frames did not arrive.
  int flush() {
    rd_kafka_flush(client_, 10'000);
    return undelivered_;
  }

 private:
  std::string topic_;
  rd_kafka_t* client_;
  int undelivered_ = 0;
};

struct Identity {
  std::string job, attempt;
  uint64_t rank, world_size;
};

// One process's stream of frames.
class Source {
 public:
  Source(Kafka& kafka, const Identity& who) : kafka_(kafka), who_(who) {
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    node_ = host;
    name_ = node_ + "/" + std::to_string(getpid()) + "/" + std::to_string(std::random_device()());
    sender_ = std::thread([this] { send_until_ended(); });
  }

  ~Source() {
    {
      std::lock_guard lock(mutex_);
      ended_ = "exit";
    }
    wake_.notify_one();
    sender_.join();
  }

  // The call shows in `progress` from now on, so it is seen even if it never returns.
  void enter() {
    std::lock_guard lock(mutex_);
    entered_ = entered_ ? *entered_ + 1 : 0;
    since_ns_ = now_ns();
  }

  // Reports the call that was entered, children before their parents.
  void finish(uint64_t queued_ns, uint64_t device_begin_ns, uint64_t device_end_ns) {
    std::lock_guard lock(mutex_);
    uint64_t call = *entered_, begin_ns = *since_ns_;
    finished_ = call;
    since_ns_.reset();
    if (event_count_ + 5 > MAX_EVENTS) {
      dropped_ += 5;
      return;
    }
    event_count_ += 5;
    events_.array(OP_INFO, THREAD, begin_ns, ALL_REDUCE, WORLD, who_.world_size, call, BYTES, FLOAT32);
    events_.array(TASK, THREAD, queued_ns, DEVICE, STREAM, call, "ring_kernel");
    events_.array(COMMUNICATION, THREAD, begin_ns, queued_ns);
    events_.array(LAUNCH, THREAD, begin_ns, queued_ns, ALL_REDUCE);
    events_.array(EXECUTION, DEVICE, STREAM, call, device_begin_ns, device_end_ns);
  }

 private:
  void send_until_ended() {
    for (bool last = false; !last;) {
      std::unique_lock lock(mutex_);
      last = wake_.wait_for(lock, FRAME_INTERVAL, [this] { return ended_.has_value(); });
      std::string frame = take_frame();
      lock.unlock();
      kafka_.send(name_, std::move(frame));
    }
  }

  std::string take_frame() {
    Packer frame;
    frame.begin_array(20);
    frame.values(1, who_.job, who_.rank, name_, seq_++);
    frame.begin_array(event_count_);
    frame.bytes += events_.bytes;
    events_.bytes.clear();
    event_count_ = 0;
    frame.array("all_reduce", "world", "float32");
    frame.values(who_.attempt, who_.world_size, node_, /* pod */ UNKNOWN, getpid(),
                 /* device */ UNKNOWN, "cpp-example/1");
    frame.array("progress");  // capabilities
    frame.values(now_ns());
    frame.begin_map(dropped_ ? 1 : 0);
    if (dropped_) frame.values("buffer_full", dropped_);
    frame.values(/* phase */ UNKNOWN);
    frame.begin_array(entered_ ? 1 : 0);  // progress, whose strings are never indices
    if (entered_)
      frame.array("world", *entered_, finished_, since_ns_, "all_reduce", who_.world_size, BYTES,
                  "float32");
    frame.values(ended_);
    return frame.bytes;
  }

  Kafka& kafka_;
  const Identity who_;
  std::string node_, name_;
  std::mutex mutex_;  // Guards all below.
  Packer events_;
  uint64_t event_count_ = 0, dropped_ = 0, seq_ = 0;
  std::optional<uint64_t> entered_, finished_, since_ns_;
  std::optional<std::string> ended_;
  std::condition_variable wake_;
  std::thread sender_;
};

int main(int argc, char** argv) try {
  if (argc != 9)
    throw std::runtime_error("usage: BROKERS TOPIC JOB ATTEMPT RANK WORLD_SIZE CALLS CALL_MS");
  Identity who{argv[3], argv[4], std::stoull(argv[5]), std::stoull(argv[6])};
  uint64_t calls = std::stoull(argv[7]);
  std::chrono::milliseconds call_time(std::stoull(argv[8]));

  Kafka kafka(argv[1], argv[2]);
  {
    Source source(kafka, who);
    while (calls--) {
      source.enter();
      uint64_t queued_ns = now_ns(), device_begin_ns = now_ns();
      std::this_thread::sleep_for(call_time);
      source.finish(queued_ns, device_begin_ns, now_ns());
    }
  }
  if (int lost = kafka.flush())
    throw std::runtime_error("frames that did not reach Kafka: " + std::to_string(lost));
} catch (const std::exception& error) {
  std::fprintf(stderr, "producer: %s\n", error.what());
  return 1;
}

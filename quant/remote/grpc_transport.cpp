#include <grpcpp/grpcpp.h>
#include <worker.grpc.pb.h>

#include <array>
#include <deque>
#include <fstream>
#include <future>

#include "io/scratch_folder.hpp"
#include "quant/remote/transport.hpp"

namespace quantcheck::quant {
namespace {

namespace fs = std::filesystem;

constexpr const char* kProtocolKey = "quantcheck-protocol";
constexpr const char* kTokenKey = "authorization";
constexpr const char* kTokenPrefix = "Bearer ";

// Each end pings the other, which answers from a thread of gRPC's own however busy it is. So one that is frozen is
// noticed within the sum of these, and a call that it never accepts ends as soon.
constexpr int kPingEveryMilliseconds = 10'000;
constexpr int kAnswerWithinMilliseconds = 10'000;
constexpr std::array<std::pair<const char*, int>, 6> kKeepalive{{
    {GRPC_ARG_KEEPALIVE_TIME_MS, kPingEveryMilliseconds},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kAnswerWithinMilliseconds},
    {"grpc.http2.ping_timeout_ms", kAnswerWithinMilliseconds},  // Later versions of gRPC go by this.
    {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},  // No limit, since a unit may take hours without a message.
    {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kPingEveryMilliseconds / 2},
}};

// It stops early if the other side has gone.
template <class Stream>
void send_file(Stream& stream, const fs::path& path) {
  constexpr std::streamsize kChunkBytes = 1 << 20;
  std::ifstream file(path, std::ios::binary);
  std::string piece(kChunkBytes, '\0');
  for (Chunk chunk; file.read(piece.data(), kChunkBytes).gcount() > 0;) {
    chunk.set_data(piece.data(), file.gcount());
    if (!stream.Write(chunk)) return;
  }
}

template <class Stream>
grpc::Status receive_file(Stream& stream, const fs::path& path, std::int64_t most_bytes) {
  std::ofstream file(path, std::ios::binary);
  std::int64_t bytes = 0;
  for (Chunk chunk; stream.Read(&chunk); file << chunk.data()) {
    bytes += std::ssize(chunk.data());
    if (bytes > most_bytes)
      return {grpc::RESOURCE_EXHAUSTED, "it has more than " + std::to_string(most_bytes) + " bytes"};
  }
  return file.flush() ? grpc::Status::OK : grpc::Status(grpc::RESOURCE_EXHAUSTED, "cannot write " + path.string());
}

// In a time that does not show how much of a guess was right.
bool is_same_secret(std::string_view guess, std::string_view secret) {
  unsigned differences = guess.size() == secret.size() ? 0 : 1;
  for (std::size_t i = 0; i < guess.size(); ++i)
    differences |= static_cast<unsigned char>(guess[i] ^ secret[i % secret.size()]);
  return differences == 0;
}

class WorkerService : public Worker::Service {
 public:
  explicit WorkerService(const Listener& listener) : listener_(&listener) {}

  // NOLINTNEXTLINE(readability-identifier-naming)
  grpc::Status Encode(grpc::ServerContext* context, grpc::ServerReaderWriter<Chunk, Chunk>* stream) override {
    const auto header = [&](const char* key) {
      const auto found = context->client_metadata().find(key);
      return found == context->client_metadata().end() ? "" : std::string(found->second.begin(), found->second.end());
    };
    if (!listener_->token.empty() && !is_same_secret(header(kTokenKey), kTokenPrefix + listener_->token))
      return {grpc::UNAUTHENTICATED, "the token is wrong or missing"};
    if (header(kProtocolKey) != kProtocolVersion)
      return {grpc::FAILED_PRECONDITION, std::string("the worker speaks only protocol version ") + kProtocolVersion};
    const grpc::Status status = ++units_ > listener_->most_units
                                    ? grpc::Status(grpc::RESOURCE_EXHAUSTED, "the worker has too many units")
                                    : exchange(*context, *stream);
    --units_;
    return status;
  }

  // CUDA's libraries and OpenMP keep much for each thread, and gRPC's threads come and go.
  [[noreturn]] void work() {
    for (;;) {
      std::unique_lock lock(mutex_);
      arrived_.wait(lock, [&] { return !tasks_.empty(); });
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

 private:
  grpc::Status exchange(const grpc::ServerContext& context, grpc::ServerReaderWriter<Chunk, Chunk>& stream) try {
    const ScratchFolder scratch(listener_->folder);
    if (grpc::Status received = receive_file(stream, scratch / "unit", listener_->most_unit_bytes); !received.ok())
      return received;
    std::packaged_task<void()> task([&] {
      if (!context.IsCancelled()) listener_->answer(scratch / "unit", scratch / "reply");
    });
    std::future<void> done = task.get_future();
    {
      const std::scoped_lock lock(mutex_);
      tasks_.push_back(std::move(task));
    }
    arrived_.notify_one();
    done.get();
    send_file(stream, scratch / "reply");
    return grpc::Status::OK;
  } catch (const std::exception& error) {
    return {grpc::ABORTED, error.what()};
  }

  const Listener* listener_;
  std::atomic<int> units_ = 0;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::packaged_task<void()>> tasks_;
};

void serve(const Listener& listener) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({listener.key, listener.certificate});
  WorkerService service(listener);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  for (const auto& [name, value] : kKeepalive) builder.AddChannelArgument(name, value);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kPingEveryMilliseconds + kAnswerWithinMilliseconds);
  builder.AddListeningPort(listener.address,
                           listener.key.empty() ? grpc::InsecureServerCredentials() : grpc::SslServerCredentials(tls),
                           &port);
  const std::unique_ptr<grpc::Server> server = builder.RegisterService(&service).BuildAndStart();
  if (server == nullptr || port == 0)
    throw std::runtime_error("cannot listen on " + listener.address +
                             (listener.key.empty() ? "" : " with that certificate and key"));
  listener.on_listening(port);
  service.work();
}

// A channel for each call, so that a worker that has come back is not kept waiting by earlier failures.
void call(const Destination& destination, const fs::path& request, const fs::path& reply, std::int64_t most_reply_bytes,
          const std::stop_token& stop) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  for (const auto& [name, value] : kKeepalive) arguments.SetInt(name, value);
  // Despite its name, this is how long an attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kAnswerWithinMilliseconds);
  const auto credentials =
      destination.uses_tls ? grpc::SslCredentials({destination.authorities}) : grpc::InsecureChannelCredentials();
  const auto stub = Worker::NewStub(grpc::CreateCustomChannel("dns:///" + destination.address, credentials, arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + destination.timeout);
  context.AddMetadata(kProtocolKey, destination.protocol);
  if (!destination.token.empty()) context.AddMetadata(kTokenKey, kTokenPrefix + destination.token);
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  const auto stream = stub->Encode(&context);
  send_file(*stream, request);
  stream->WritesDone();
  const grpc::Status received = receive_file(*stream, reply, most_reply_bytes);
  if (!received.ok()) context.TryCancel();
  const grpc::Status status = stream->Finish();
  if (!received.ok()) throw std::runtime_error("a bad reply: " + received.error_message());
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) throw std::runtime_error("no reply within --worker-timeout");
  if (!status.ok())
    throw std::runtime_error((status.error_code() == grpc::UNAVAILABLE ? "unreachable: " : "") +
                             status.error_message());
}

}  // namespace

// The program starts and ends gRPC once, and not with each channel.
const Transport* qc_get_transport() {
  static const Transport transport = (grpc_init(), Transport{call, serve});
  return &transport;
}

}  // namespace quantcheck::quant

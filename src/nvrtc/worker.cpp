#include "nvrtc/worker.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

// The socket carries MessagePack: the library's path and the headers, then jobs and their results.

namespace qfuse::nvrtc {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Header, name, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, source, options, gives_ptx)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, is_compiled, output)

namespace {

using Message = nlohmann::json;

/// If the other side has gone, the next receive() shows it.
void send_all(std::FILE* socket, const Message& message) {
  const std::vector<std::uint8_t> bytes = Message::to_msgpack(message);
  for (std::span rest(bytes); !rest.empty();) {
    const ssize_t sent = send(fileno(socket), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest = rest.subspan(sent);
  }
}

/// Discarded if the other side has gone.
Message receive(std::FILE* socket) {
  return Message::from_msgpack(socket, /*strict=*/false, /*allow_exceptions=*/false);
}

std::string find_worker_program() noexcept {
  Dl_info place{};
  dladdr(reinterpret_cast<void*>(&serve_jobs), &place);
  std::error_code ignored;
  return std::filesystem::absolute(place.dli_fname, ignored).replace_filename("qfuse-compiler");
}

/// Found as the library loads, before the application can change its folder. It is never destroyed.
const std::string& worker_program = *new (std::nothrow) std::string(find_worker_program());

/// 0 if it did not start. It gets none of the application's files, and none of the terminal's
/// signals: Ctrl-C is for the application to handle.
pid_t start_worker(int socket) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::string program = worker_program;
  const std::array<char*, 2> words{program.data(), nullptr};
  pid_t process = 0;
  const int error =
      posix_spawn(&process, program.c_str(), &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error == 0 ? process : 0;
}

}  // namespace

Worker::Worker(const Library& library, std::span<const Header> headers) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  process_ = start_worker(ends[1]);
  close(ends[1]);
  socket_ = fdopen(ends[0], "r");
  send_all(socket_, {library.path(), std::vector(headers.begin(), headers.end())});
}

std::optional<Result> Worker::compile(const Job& job, const std::atomic<bool>& cancelled) {
  constexpr int kPollMilliseconds = 20;
  if (socket_ == nullptr) return std::nullopt;
  send_all(socket_, job);
  pollfd answer{fileno(socket_), POLLIN, 0};
  while (!cancelled)
    if (poll(&answer, 1, kPollMilliseconds) > 0) {
      const Message result = receive(socket_);
      if (result.is_discarded()) break;
      return result.get<Result>();
    }
  stop();
  return std::nullopt;
}

void Worker::stop() {
  // An application that reaps all children may have freed the number for another process.
  if (process_ != 0 && waitpid(process_, nullptr, WNOHANG) == 0) {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }
  if (socket_ != nullptr) std::fclose(socket_);
  process_ = 0;
  socket_ = nullptr;
}

void serve_jobs() {
  const Message setup = receive(stdin);
  const auto library = setup.is_discarded() ? nullptr : Library::open(setup.at(0));
  if (!library) return;
  const auto headers = setup.at(1).get<std::vector<Header>>();
  for (Message job = receive(stdin); !job.is_discarded(); job = receive(stdin))
    send_all(stdin, library->compile(job.get<Job>(), headers));
}

}  // namespace qfuse::nvrtc

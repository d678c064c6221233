// A neighbour in C++: it maps a float32 tensor and follows docs/sharing.md. Linux, little-endian.
//
//   g++ -std=c++17 -O2 -o neighbour examples/neighbour.cpp
//   ./neighbour PATH SIZE OFFSET SHAPE STRIDES [SECONDS]     # from the descriptor; lists as 1,16,8
//
// It maps the tensor once, and then answers each line of its input with one line:
//
//   read         version 3 min -1 max 1
//   fill VALUE   version 4                 sets every element, and so mends a torn tensor
//   poke VALUE   version 5                 sets the first element
//
// or with "error CODE", in the service's own codes. SECONDS is how long to wait for the lock.
// It takes its tensor for an outermost one: the neighbour of a sub-tensor must also watch
// `removals`, and must not mend a torn buffer.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

// The atomics keep the compiler from reordering the stores, or from remembering a load.
struct Trailer {
  char magic[8];
  uint32_t format;
  std::atomic<uint32_t> state;
  std::atomic<uint64_t> version, removals, journal, size_bytes, waiter_since_ns, waiter_until_ns;
};
static_assert(sizeof(Trailer) == 64 && std::atomic<uint64_t>::is_always_lock_free);

constexpr uint32_t PENDING = 1, WRITING = 2, DELETED = 4;

struct Refused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The lock belongs to the open file: give each thread a Buffer of its own.
class Buffer {
 public:
  Buffer(const char* path, uint64_t size_bytes, Seconds patience)
      : length_((size_bytes + 63) / 64 * 64 + sizeof(Trailer)), patience_(patience) {
    struct stat file;
    check((fd_ = open(path, O_RDWR | O_CLOEXEC)) >= 0 && fstat(fd_, &file) == 0, path);
    if (uint64_t(file.st_size) != length_) throw Refused("the file does not have that size");
    void* memory = mmap(nullptr, length_, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, 0);
    check(memory != MAP_FAILED, "mmap");
    bytes_ = static_cast<char*>(memory);
    trailer_ = reinterpret_cast<Trailer*>(bytes_ + length_) - 1;
    if (std::memcmp(trailer_->magic, "TSIDEBUF", 8) != 0 || trailer_->format != 1 ||
        trailer_->size_bytes != size_bytes)
      throw Refused("the file has no trailer of format 1 for that size");
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() {
    munmap(bytes_, length_);
    close(fd_);
  }

  // Calls use(bytes) on one whole version, and gives that version.
  template <class Use>
  uint64_t read(Use use) {
    Lock lock(*this, LOCK_SH);
    if (trailer_->state & WRITING) throw Refused("torn");
    if (trailer_->version == 0) throw Refused("not_loaded");
    use(bytes_);
    return trailer_->version;
  }

  // Calls change(bytes) as one write. If that throws, WRITING stays: the tensor is torn.
  template <class Change>
  uint64_t write(bool sets_every_element, Change change) {
    Lock lock(*this, LOCK_EX);
    if ((trailer_->state & WRITING) && !sets_every_element) throw Refused("torn");
    trailer_->state |= WRITING;
    change(bytes_);
    uint64_t version = ++trailer_->version;
    trailer_->state &= ~WRITING;
    return version;
  }

 private:
  struct Lock {
    Lock(Buffer& buffer, int mode) : fd(buffer.fd_) { buffer.lock(mode); }
    ~Lock() { flock(fd, LOCK_UN); }
    int fd;
  };

  void lock(int mode) {
    const uint64_t start = now_ns();
    const auto began = std::chrono::steady_clock::now();
    while (true) {
      if (take_turn(mode, start)) {
        const uint32_t state = trailer_->state;
        if (!(state & (PENDING | DELETED))) return;
        flock(fd_, LOCK_UN);
        if (state & DELETED) throw Refused("not_found");
      }
      const Seconds waited = std::chrono::steady_clock::now() - began;
      if (waited > patience_) {
        leave_turnstile(start);
        throw Refused("busy");
      }
      std::this_thread::sleep_for(std::clamp<Seconds>(waited / 16, 50us, 25ms));
    }
  }

  bool take_turn(int mode, uint64_t start) {
    const uint64_t now = now_ns(), until = trailer_->waiter_until_ns;
    const bool claimed = until > now && until - now <= 1'000'000'000;
    if (claimed && trailer_->waiter_since_ns < start) return false;
    if (flock(fd_, mode | LOCK_NB) == 0) {
      leave_turnstile(start);
      return true;
    }
    check(errno == EWOULDBLOCK, "flock");
    trailer_->waiter_since_ns = start;
    trailer_->waiter_until_ns = now + 100'000'000;
    return false;
  }

  void leave_turnstile(uint64_t start) {
    if (trailer_->waiter_since_ns != start) return;
    trailer_->waiter_since_ns = 0;
    trailer_->waiter_until_ns = 0;
  }

  static uint64_t now_ns() { return std::chrono::system_clock::now().time_since_epoch() / 1ns; }

  static void check(bool worked, const char* what) {
    if (!worked) throw std::system_error(errno, std::generic_category(), what);
  }

  int fd_;
  uint64_t length_;
  Seconds patience_;
  char* bytes_;
  Trailer* trailer_;
};

// Where the elements lie in the buffer.
struct Geometry {
  uint64_t offset_bytes;
  std::vector<uint64_t> shape, strides_bytes;

  bool is_empty() const { return std::count(shape.begin(), shape.end(), 0) > 0; }

  bool fits(uint64_t size_bytes) const {
    if (shape.size() != strides_bytes.size()) return false;
    long double end = offset_bytes + sizeof(float);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      end += (shape[axis] - 1.0L) * strides_bytes[axis];
    return !is_empty() && end <= size_bytes;
  }

  template <class Visit>
  void for_each(char* bytes, Visit visit, size_t axis = 0) const {
    if (axis == shape.size()) return visit(first(bytes));
    for (uint64_t i = 0; i < shape[axis]; ++i)
      for_each(bytes + i * strides_bytes[axis], visit, axis + 1);
  }

  float& first(char* bytes) const { return *reinterpret_cast<float*>(bytes + offset_bytes); }
};

void answer(const std::string& line, Buffer& buffer, const Geometry& tensor) {
  std::istringstream words(line);
  std::string command;
  float value = 0;
  words >> command;
  if (command == "read") {
    float low = NAN, high = NAN;  // fmin and fmax pass over NaN
    const auto widen = [&](float x) { low = std::fmin(low, x), high = std::fmax(high, x); };
    const auto version = buffer.read([&](char* bytes) { tensor.for_each(bytes, widen); });
    std::cout << "version " << version << " min " << low << " max " << high << std::endl;
  } else if ((command == "fill" || command == "poke") && words >> value) {
    const auto version = buffer.write(command == "fill", [&](char* bytes) {
      if (command == "fill") tensor.for_each(bytes, [&](float& x) { x = value; });
      else tensor.first(bytes) = value;
    });
    std::cout << "version " << version << std::endl;
  } else {
    throw Refused("invalid_request");
  }
}

std::vector<uint64_t> numbers(const char* list) {
  std::vector<uint64_t> found;
  std::istringstream parts(list);
  for (std::string part; std::getline(parts, part, ',');) found.push_back(std::stoull(part));
  return found;
}

int main(int argc, char** argv) try {
  if (argc != 6 && argc != 7) throw Refused("give PATH SIZE OFFSET SHAPE STRIDES [SECONDS]");
  const uint64_t size_bytes = std::stoull(argv[2]);
  const Geometry tensor{std::stoull(argv[3]), numbers(argv[4]), numbers(argv[5])};
  if (!tensor.fits(size_bytes)) throw Refused("the tensor is empty, or outside its buffer");
  Buffer buffer(argv[1], size_bytes, Seconds(argc == 7 ? std::stod(argv[6]) : 10));

  std::cout.precision(std::numeric_limits<float>::max_digits10);
  for (std::string line; std::getline(std::cin, line);) {
    try {
      answer(line, buffer, tensor);
    } catch (const Refused& refusal) {
      std::cout << "error " << refusal.what() << std::endl;
    }
  }
} catch (const std::exception& error) {
  std::cerr << "neighbour: " << error.what() << std::endl;
  return 1;
}

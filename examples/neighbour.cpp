// A neighbour in C++, on include/tensorside.h: it maps a float32 tensor.
//
//   g++ -std=c++17 -O2 -o neighbour examples/neighbour.cpp
//   ./neighbour PATH SIZE OFFSET SHAPE STRIDES [SECONDS]     # from the descriptor; lists as 1,16,8
//
// It maps the tensor once, and then answers each line of its input with one line:
//
//   read         version 3 min -1 max 1
//   fill VALUE   version 4                 sets every element, and so repairs a torn tensor
//   poke VALUE   version 5                 sets the first element
//   wait 5       version 6                 sleeps until the version is above 5
//
// or with "error CODE", in the service's own codes. SECONDS is the longest that it waits.
// It takes its tensor for an outermost one: the neighbour of a sub-tensor must also watch
// tensorside_removals(), and must not repair a torn buffer.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "../include/tensorside.h"

struct Refused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void check(tensorside_status status) {
  if (status == TENSORSIDE_SYSTEM_ERROR) throw std::system_error(errno, std::generic_category());
  if (status != TENSORSIDE_OK) throw Refused(tensorside_code(status));
}

// The lock belongs to the open file: give each thread a Buffer of its own.
class Buffer {
 public:
  Buffer(const char* path, uint64_t size_bytes, double timeout) : timeout_(timeout) {
    check(tensorside_open(&buffer_, path, size_bytes));
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { tensorside_close(&buffer_); }

  // Calls use(bytes) on one whole version, and gives that version.
  template <class Use>
  uint64_t read(Use use) {
    check(tensorside_lock_read(&buffer_, timeout_));
    const Unlock unlock{&buffer_};
    use(buffer_.bytes);
    return tensorside_version(&buffer_);
  }

  // Calls change(bytes) as one write. If that throws, the tensor is torn.
  template <class Change>
  uint64_t write(bool sets_every_element, Change change) {
    check(tensorside_lock_write(&buffer_, sets_every_element, timeout_));
    const Unlock unlock{&buffer_};
    change(buffer_.bytes);
    return tensorside_commit(&buffer_);
  }

  uint64_t wait(uint64_t after_version) {
    check(tensorside_wait(&buffer_, after_version, timeout_));
    return tensorside_version(&buffer_);
  }

 private:
  struct Unlock {
    tensorside_buffer* buffer;
    ~Unlock() { tensorside_unlock(buffer); }
  };

  tensorside_buffer buffer_;
  double timeout_;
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
  void for_each(unsigned char* bytes, Visit visit, size_t axis = 0) const {
    if (axis == shape.size()) return visit(first(bytes));
    for (uint64_t i = 0; i < shape[axis]; ++i)
      for_each(bytes + i * strides_bytes[axis], visit, axis + 1);
  }

  float& first(unsigned char* bytes) const {
    return *reinterpret_cast<float*>(bytes + offset_bytes);
  }
};

void answer(const std::string& line, Buffer& buffer, const Geometry& tensor) {
  std::istringstream words(line);
  std::string command;
  float value = 0;
  uint64_t seen = 0;
  words >> command;
  if (command == "read") {
    float low = NAN, high = NAN;  // fmin and fmax skip NaN
    const auto widen = [&](float x) { low = std::fmin(low, x), high = std::fmax(high, x); };
    const auto version = buffer.read([&](unsigned char* bytes) { tensor.for_each(bytes, widen); });
    std::cout << "version " << version << " min " << low << " max " << high << std::endl;
  } else if ((command == "fill" || command == "poke") && words >> value) {
    const auto version = buffer.write(command == "fill", [&](unsigned char* bytes) {
      if (command == "fill") tensor.for_each(bytes, [&](float& x) { x = value; });
      else tensor.first(bytes) = value;
    });
    std::cout << "version " << version << std::endl;
  } else if (command == "wait" && words >> seen) {
    const auto version = buffer.wait(seen);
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
  Buffer buffer(argv[1], size_bytes, argc == 7 ? std::stod(argv[6]) : 10);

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

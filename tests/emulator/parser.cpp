#include <regex>
#include <sstream>

#include "core/math.h"
#include "statement.h"

namespace qfuse::emulator {
namespace {

std::vector<std::string> words_of(const std::string& text, std::string_view separators) {
  std::vector<std::string> words;
  for (std::size_t end = 0, start = 0;
       (start = text.find_first_not_of(separators, end)) != std::string::npos;) {
    end = std::min(text.find_first_of(separators, start), text.size());
    words.push_back(text.substr(start, end - start));
  }
  return words;
}

/// Floats are written as their bits.
std::uint64_t bits_of(const std::string& number) {
  if (number.starts_with("0f") || number.starts_with("0d"))
    return std::stoull(number.substr(2), nullptr, 16);
  return std::stoull(number, nullptr, 0);
}

class Parser {
 public:
  explicit Parser(Kernel& kernel) : kernel_(kernel) {}

  void read(std::string_view ptx) {
    std::istringstream lines{std::string(ptx)};
    for (std::string line; std::getline(lines, line);) read_line(line.substr(0, line.find("//")));
    for (const auto& [index, label] : branches_)
      kernel_.instructions[index].target = labels_.at(label);
    kernel_.shared_bytes = round_up(static_cast<std::int64_t>(kernel_.shared_bytes), 1024);
    for (const Register array : dynamic_arrays_) kernel_.constants[array] = kernel_.shared_bytes;
    kernel_.instructions.push_back({.flow = Instruction::Flow::exit});
  }

 private:
  void read_line(const std::string& line) {
    const std::vector<std::string> words = words_of(line, " \t,");
    if (words.empty()) return;
    if (std::ranges::count(words, ".func") > 0) fail("it calls a function: {}", line);
    if (words[0].ends_with(':'))
      labels_[words[0].substr(0, words[0].size() - 1)] = kernel_.instructions.size();
    else if (words[0] == ".maxntid")
      kernel_.most_threads = std::stoul(words[1]);
    else if (words[0] == ".param")
      declare(line);
    else if (line.find(';') != std::string::npos)
      for (const std::string& part : words_of(line, ";")) read_statement(part);
  }

  void read_statement(std::string text) {
    text.erase(0, text.find_first_not_of(" \t{}"));
    if (text.empty() || text.starts_with(".pragma")) return;
    if (text.starts_with(".reg")) return;
    if (text.starts_with(".")) return declare(text);
    Instruction& instruction = kernel_.instructions.emplace_back(Instruction{text});
    if (text.starts_with("@")) {
      const std::string guard = words_of(text, "@! \t").front();
      instruction.guard = kernel_.register_for(guard);
      instruction.runs_unless_guard = text[1] == '!';
      text.erase(0, text.find_first_not_of(" \t", text.find(guard) + guard.size()));
    }
    const std::size_t end = std::min(text.find_first_of(" \t"), text.size());
    Statement statement{words_of(text.substr(0, end), ".")};
    if (statement.name() == "bra") {
      instruction.flow = Instruction::Flow::branch;
      branches_[kernel_.instructions.size() - 1] = words_of(text, " \t").back();
      return;
    }
    read_operands(text.substr(end), statement);
    decode(statement, instruction);
  }

  void read_operands(const std::string& text, Statement& statement) {
    for (std::size_t start = 0; (start = text.find_first_not_of(" \t,", start)) < text.size();) {
      const std::size_t end =
          std::min(text.find(text[start] == '{' ? '}' : ',', start), text.size());
      std::vector<std::string> names = words_of(text.substr(start, end - start), " \t,{[]+|");
      Statement::Operand& operand = statement.operands.emplace_back();
      if (text[start] == '[' && names.size() > 1) {
        operand.offset = std::stoll(names.back());
        names.pop_back();
      }
      for (const std::string& name : names) operand.registers.push_back(kernel_.register_for(name));
      statement.ends_in_predicate = names.back().starts_with("%p") || names.back() == "p";
      start = end + 1;
    }
  }

  void decode(const Statement& statement, Instruction& instruction) {
    const std::string& name = statement.name();
    if (name == "ret" || name == "exit") {
      instruction.flow = Instruction::Flow::exit;
    } else if (name == "bar" && statement.has("warp")) {
      instruction.members = statement[0];
    } else if ((name == "bar" || name == "barrier") && statement.operands.size() == 1) {
      instruction.flow = Instruction::Flow::barrier;
      instruction.members = kernel_.register_for("-1");
    } else if ((instruction.effect = decode_collective(statement))) {
      instruction.members = statement.has("aligned") ? kernel_.register_for("-1")
                                                     : statement.operands.back().registers[0];
    } else if (name != "prefetch" && name != "membar" && name != "fence") {
      for (const auto decoder : {decode_arithmetic, decode_conversion, decode_memory})
        if (!instruction.effect) instruction.effect = decoder(statement);
      if (!instruction.effect) fail("the instruction '{}' is unknown", instruction.text);
    }
  }

  void declare(const std::string& text) {
    static const std::regex kForm(
        R"(\.(shared|local|param|global|const)\s+\.align (\d+) \.(\w+)\s+([\w$]+)(\[(\d*)\])?)");
    std::smatch found;
    if (!std::regex_search(text, found, kForm)) fail("the declaration '{}' is unknown", text);
    const Register address = kernel_.register_for(found[4]);
    const std::size_t width = size_of(found[3]);
    const std::size_t bytes = width * (found[6].length() > 0 ? std::stoul(found[6]) : 1);
    const auto place_after = [&](std::size_t& used) {
      const std::size_t offset = round_up(static_cast<std::int64_t>(used), std::stol(found[2]));
      used = offset + bytes;
      return offset;
    };
    if (found[1] == "param") {
      kernel_.parameter = address;
      kernel_.parameter_bytes = bytes;
    } else if (found[1] == "local") {
      kernel_.locals[address] = place_after(kernel_.local_bytes);
    } else if (found[5] == "[]") {
      dynamic_arrays_.push_back(address);
    } else if (found[1] == "shared") {
      kernel_.constants[address] = place_after(kernel_.shared_bytes);
    } else {
      std::byte* next = kernel_.variables.emplace_back(bytes).data();
      kernel_.constants[address] = reinterpret_cast<std::uintptr_t>(next);
      for (const std::string& number : words_of(found.suffix(), " ={},")) {
        const std::uint64_t bits = bits_of(number);
        std::memcpy(std::exchange(next, next + width), &bits, width);
      }
    }
  }

  Kernel& kernel_;
  std::map<std::string, std::size_t> labels_;
  std::map<std::size_t, std::string> branches_;
  std::vector<Register> dynamic_arrays_;
};

}  // namespace

Kernel::Kernel(std::string_view ptx) { Parser(*this).read(ptx); }

Register Kernel::register_for(const std::string& name) {
  const auto [entry, is_new] = registers.try_emplace(name, registers.size());
  if (is_new && (name[0] == '-' || std::isdigit(name[0]) != 0))
    constants[entry->second] = bits_of(name);
  return entry->second;
}

}  // namespace qfuse::emulator

// Checks a token array and turns it into instructions. Nothing else reads raw tokens, so this is
// the one place that keeps malformed input from reaching memory.
#pragma once

#include "operators.h"

namespace gesr::GESR_ISA {

struct Instruction {
  int16_t token, slot;
  int16_t second;  // the last argument's slot; the first follows the operator's
};

struct Use {
  int16_t slot, parameter;
};

// What reading a token does. An unknown one takes more from the stack than it can hold.
struct TokenKind {
  int16_t depth_change;
  bool is_operator, is_number;
};

// Programs differ too much for a processor to predict branches on their tokens. So the loops over
// them write each list's next entry in any case, and count it only if it belongs there.
struct Program {
  Instruction* instructions;  // arguments before their operator
  int16_t* numbers;           // slots
  int16_t* parameters;        // the first slot of each free constant
  Use* uses;                  // every slot that holds a free constant
  int16_t* stack;
  TokenKind* kinds;           // by id; the last stands for every variable
  int length = 0, instruction_count = 0, number_count = 0, parameter_count = 0, use_count = 0;

  GESR_ANYWHERE Program(Arena& arena, int slots)
      : instructions(arena.take<Instruction>(slots)), numbers(arena.take<int16_t>(slots)),
        parameters(arena.take<int16_t>(slots)), uses(arena.take<Use>(slots)), stack(arena.take<int16_t>(slots + 1)),
        kinds(arena.take<TokenKind>(kFirstVariable + 1)) {}

  // Must come before `read`. `operators` has a bit for each id.
  GESR_CODE void allow(uint64_t operators) {
    each(int(kFirstVariable), [&](int id) { kinds[id] = {int16_t(operators >> id & 1 ? 1 - arity(id) : -kMaxSlots), true, false}; });
    once([&] { kinds[kConstant] = kinds[kFrozen] = {1, false, true}, kinds[kFirstVariable] = {1, false, false}; });
  }

  // False unless the slots hold one complete tree of known tokens and then only padding.
  GESR_CODE bool read(const int32_t* tokens, int slots, int columns) {
    const int filled = count_nonzero(tokens, slots);
    int64_t depth = 0, operator_total = 0, number_total = 0;  // the stack's top is at `depth`
    uint32_t highest = 0;
    stack[0] = 0;
    GESR_NO_UNROLL for (int64_t slot = filled - 1; slot >= 0; --slot) {
      const uint32_t token = tokens[slot];
      const TokenKind& kind = kinds[lesser<uint32_t>(token, kFirstVariable)];
      const int64_t is_operator = kind.is_operator, is_number = kind.is_number;
      highest = greater(highest, token), depth += kind.depth_change;
      if (depth < 1) return false;
      instructions[operator_total] = {int16_t(token), int16_t(slot), stack[depth - 1 + is_operator]};
      numbers[number_total] = stack[depth] = slot;
      operator_total += is_operator, number_total += is_number;
    }
    length = filled, instruction_count = operator_total, number_count = number_total;
    parameter_count = use_count = 0;
    return depth == 1 && highest < kFirstVariable + uint32_t(columns);
  }

  // Numbers the free constants from the left. Those past `max_free` are held as if frozen.
  GESR_CODE void find_parameters(const int32_t* tokens, const int32_t* ties, int max_free) {
    GESR_NO_UNROLL for (int i = number_count - 1; i >= 0; --i) {
      const int16_t slot = numbers[i];
      if (tokens[slot] != kConstant) continue;
      int16_t parameter = ties ? 0 : parameter_count;
      GESR_NO_UNROLL while (parameter < parameter_count && ties[parameters[parameter]] != ties[slot]) ++parameter;
      if (parameter >= max_free) continue;
      if (parameter == parameter_count) parameters[parameter_count++] = slot;
      uses[use_count++] = {slot, parameter};
    }
  }

  // One lane reads a program, and the others then need to know its size.
  GESR_CODE void share_counts() {
    share(length), share(instruction_count), share(number_count), share(parameter_count), share(use_count);
  }
};

}  // namespace gesr::GESR_ISA

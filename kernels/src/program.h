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

// Programs differ too much for a processor to predict branches on their tokens. So the loops over
// them write each list's next entry in any case, and count it only if it belongs there.
struct Program {
  Instruction* instructions;  // arguments before their operator
  int16_t* numbers;           // slots
  int16_t* parameters;        // the first slot of each free constant
  Use* uses;                  // every slot that holds a free constant
  int16_t* stack;
  int length = 0, instruction_count = 0, number_count = 0, parameter_count = 0, use_count = 0;

  GESR_ANYWHERE Program(Arena& arena, int slots)
      : instructions(arena.take<Instruction>(slots)), numbers(arena.take<int16_t>(slots)),
        parameters(arena.take<int16_t>(slots)), uses(arena.take<Use>(slots)), stack(arena.take<int16_t>(slots + 1)) {}

  // False unless the slots hold one complete tree of known tokens and then only padding.
  // `operators` has a bit for each id.
  GESR_CODE bool read(const int32_t* tokens, int slots, int columns, uint64_t operators) {
    const int filled = count_nonzero(tokens, slots);
    const uint64_t known = operators | 1 << kConstant | 1 << kFrozen;
    Instruction* instruction = instructions;
    int16_t* number = numbers;
    int64_t depth = 0;  // the stack's top is there
    stack[0] = 0;
    for (int slot = filled - 1; slot >= 0; --slot) {
      const uint32_t token = tokens[slot];
      const uint32_t id = lesser<uint32_t>(token, kFirstVariable) % kFirstVariable;  // 0 for a variable
      if (!((known >> id & 1) | (token - kFirstVariable < uint32_t(columns)))) return false;
      const bool is_leaf = id <= kFrozen;
      depth += is_leaf - int(kBinaryBits >> id & 1);
      if (depth < 1) return false;
      *instruction = {int16_t(id), int16_t(slot), stack[depth - is_leaf]};
      *number = stack[depth] = slot;
      instruction += !is_leaf, number += token <= kFrozen;
    }
    length = filled, instruction_count = instruction - instructions, number_count = number - numbers;
    parameter_count = use_count = 0;
    return depth == 1;
  }

  // Numbers the free constants from the left. Those past `max_free` are held as if frozen.
  GESR_CODE void find_parameters(const int32_t* tokens, const int32_t* ties, int max_free) {
    for (int i = number_count - 1; i >= 0; --i) {
      const int16_t slot = numbers[i];
      if (tokens[slot] != kConstant) continue;
      int16_t parameter = ties ? 0 : parameter_count;
      while (parameter < parameter_count && ties[parameters[parameter]] != ties[slot]) ++parameter;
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

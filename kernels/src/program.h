// Checks a token array and turns it into instructions. Nothing else reads raw tokens, so this is
// the one place that keeps malformed input from reaching memory.
#pragma once

#include "operators.h"

namespace gesr::GESR_ISA {

struct Instruction {
  int32_t token, slot;
  int32_t argument[2];  // slots; a function of one argument has it twice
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
  bool* moves;                // by slot: whether a free constant lies below
  int16_t* stack;
  int length = 0, instruction_count = 0, number_count = 0, parameter_count = 0, use_count = 0;
  int still_count = 0;  // of instructions that do not move

  GESR_ANYWHERE Program(Arena& arena, int slots)
      : instructions(arena.take<Instruction>(slots)), numbers(arena.take<int16_t>(slots)),
        parameters(arena.take<int16_t>(slots)), uses(arena.take<Use>(slots)), moves(arena.take<bool>(slots)),
        stack(arena.take<int16_t>(slots + 1)) {}

  // False unless the slots hold one complete tree of known tokens and then only padding.
  // `operators` has a bit for each id.
  GESR_CODE bool read(const int32_t* tokens, int slots, int columns, uint64_t operators) {
    int filled = 0, depth = 0, operator_total = 0, number_total = 0;
    for (int slot = 0; slot < slots; ++slot) filled += tokens[slot] != kPad;
    stack[0] = 0;
    for (int slot = filled - 1; slot >= 0; --slot) {
      const uint32_t token = tokens[slot];
      const bool is_variable = (token >= kFirstVariable) & (token - kFirstVariable < uint32_t(columns));
      const bool is_number = token - kConstant <= kFrozen - kConstant, is_leaf = is_variable | is_number;
      const int arguments = !is_leaf * arity(token % kFirstVariable);
      const bool is_known = is_leaf | ((token < kFirstVariable) & (operators >> token % kFirstVariable));
      if (!is_known | (depth < arguments)) return false;
      // The stack's top is at `depth`. The next slot holds the first argument.
      depth += 1 - arguments;
      instructions[operator_total] = {int32_t(token), slot, {slot + 1, stack[depth - is_leaf]}};
      numbers[number_total] = stack[depth] = slot;
      operator_total += !is_leaf, number_total += is_number;
      moves[slot] = false;
    }
    length = filled, instruction_count = still_count = operator_total, number_count = number_total;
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
      moves[slot] = true;
    }
    int moving = 0;
    for (int i = 0, count = use_count ? instruction_count : 0; i < count; ++i) {
      const Instruction step = instructions[i];
      moving += moves[step.slot] = moves[step.argument[0]] | moves[step.argument[1]];
    }
    still_count = instruction_count - moving;
  }

  // One lane reads a program, and the others then need to know its size.
  GESR_CODE void share_counts() {
    share(length), share(instruction_count), share(still_count);
    share(number_count), share(parameter_count), share(use_count);
  }
};

}  // namespace gesr::GESR_ISA

// Checks a token array and turns it into instructions. Nothing else reads raw tokens, so this is
// the one place that keeps malformed input from reaching memory.
#pragma once

#include "subroutines.h"

namespace gesr::GESR_ISA {

struct Instruction {
  int16_t token, slot;
  int16_t argument[2];  // slots; a function of one argument has it twice
};

struct Use {
  int16_t slot, parameter;
};

struct Program {
  Instruction* instructions;  // arguments before their operator
  int16_t *variables, *numbers;  // slots
  int16_t* parameters;           // the first slot of each free constant
  Use* uses;                     // every slot that holds a free constant
  bool* moves;                   // by slot: whether a free constant lies below
  int16_t* stack;
  int instruction_count = 0, variable_count = 0, number_count = 0, parameter_count = 0, use_count = 0;

  GESR_ANYWHERE Program(Arena& arena, int slots)
      : instructions(arena.take<Instruction>(slots)), variables(arena.take<int16_t>(slots)),
        numbers(arena.take<int16_t>(slots)), parameters(arena.take<int16_t>(slots)),
        uses(arena.take<Use>(slots)), moves(arena.take<bool>(slots)), stack(arena.take<int16_t>(slots)) {}

  // False unless the slots hold one complete tree of known tokens and then only padding.
  template <class T>
  GESR_CODE bool read(const int32_t* tokens, int slots, int columns, const Subroutines<T>& custom) {
    int length = 0;
    for (int slot = 0; slot < slots; ++slot) length += tokens[slot] != kPad;
    instruction_count = variable_count = number_count = parameter_count = use_count = 0;
    int depth = 0;
    for (int16_t slot = length - 1; slot >= 0; --slot) {
      const int32_t token = tokens[slot];
      if (token >= kFirstVariable && token - kFirstVariable < columns) {
        variables[variable_count++] = slot;
      } else if (token == kConstant || token == kFrozen) {
        numbers[number_count++] = slot;
      } else if ((is_operator(token) || custom.defines(token)) && depth >= arity(token)) {
        const int16_t first = stack[depth - 1];
        depth -= arity(token);
        instructions[instruction_count++] = {int16_t(token), slot, {first, stack[depth]}};
      } else {
        return false;
      }
      stack[depth++] = slot;
      moves[slot] = false;
    }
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
    for (int i = 0; use_count && i < instruction_count; ++i) {
      const Instruction& step = instructions[i];
      moves[step.slot] = moves[step.argument[0]] | moves[step.argument[1]];
    }
  }

  // One lane reads a program, and the others then need to know its size.
  GESR_CODE void share_counts() {
    share(instruction_count), share(variable_count), share(number_count), share(parameter_count), share(use_count);
  }
};

}  // namespace gesr::GESR_ISA

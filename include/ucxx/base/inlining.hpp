// Where the library overrules the compiler's choice of what to inline, and of how to lay it out.
#pragma once

// Left to itself the compiler spends its inlining budget on the rest of the library, and makes calls on the
// fast paths. What is too rare to inline says so with gnu::noinline, not gnu::cold: after an unconditional
// call to a cold function, GCC optimises the rest of the user's function for size.
#ifdef __OPTIMIZE__
#define UCXX_FAST_PATH [[gnu::always_inline]]
#else
#define UCXX_FAST_PATH
#endif

// GCC's gnu::flatten inlines a whole tree of calls, and Clang's only the first level. This marks the deeper
// ones that Clang would not inline by itself, which costs short messages up to a third.
#if defined(__clang__) && defined(__OPTIMIZE__)
#define UCXX_FLATTENED __attribute__((always_inline))  // This spelling also suits a lambda.
#else
#define UCXX_FLATTENED
#endif

// For a function that is hardly longer than a call to it. An unoptimised build would otherwise emit it, once
// for each instance of its template, and emitting a function takes far longer than inlining one so short.
#define UCXX_TRIVIAL [[gnu::always_inline]]

namespace ucxx::impl {

/// `[[likely]]` for one term of a condition. GCC lays out each term by its own guess, and a jump that is
/// taken costs more than the test.
UCXX_TRIVIAL constexpr bool usually(bool holds) noexcept {
  return __builtin_expect(static_cast<long>(holds), 1) != 0;
}

}  // namespace ucxx::impl

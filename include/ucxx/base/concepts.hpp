// Concepts for the library's own templates. Those of the standard set up some forty classes for each type
// that they check, in every program's build.
#pragma once

namespace ucxx::impl {

template <class Function, class... Arguments>
concept callable = requires(Function& function, Arguments... arguments) { function(arguments...); };

template <class Function, class... Arguments>
concept condition = requires(Function& function, Arguments... arguments) { function(arguments...) ? 1 : 0; };

template <class Derived, class Base>
concept extends = __is_base_of(Base, Derived);

template <class T, class... Arguments>
concept made_from = __is_constructible(T, Arguments...);

/// Its destructor is deleted unless that of `T` is trivial.
template <class T>
union sole_member {
  T value;
};

template <class T>
concept needs_no_destructor = requires(sole_member<T>& holder) { holder.~sole_member(); };

}  // namespace ucxx::impl

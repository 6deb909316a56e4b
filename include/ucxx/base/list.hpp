// An intrusive doubly linked list: a node leaves it in constant time, without knowing which list holds it.
#pragma once

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

struct list_node {
  list_node* next_node = nullptr;
  list_node* prev_node = nullptr;

  [[nodiscard]] UCXX_TRIVIAL bool linked() const noexcept { return next_node != nullptr; }

  /// Does nothing to a node that is in no list.
  void unlink() noexcept {
    if (!linked()) return;
    prev_node->next_node = next_node;
    next_node->prev_node = prev_node;
    next_node = nullptr;
  }

  void link_before(list_node& position) noexcept {
    next_node = &position;
    prev_node = position.prev_node;
    prev_node->next_node = this;
    position.prev_node = this;
  }
};

/// A place in a list. Its successor is read in advance, so a loop may unlink the node that it stands on.
struct list_cursor {
  list_node* at;
  list_node* next_node;

  void operator++() noexcept {
    at = next_node;
    next_node = at->next_node;
  }
  bool operator==(const list_node* end) const noexcept { return at == end; }
};

/// `Node` derives from list_node. The list owns nothing, and cannot move because its nodes point at it.
template <class Node>
class list {
 public:
  struct iterator : list_cursor {
    UCXX_TRIVIAL Node& operator*() const noexcept { return static_cast<Node&>(*at); }
  };

  UCXX_TRIVIAL list() noexcept : head_{&head_, &head_} {}
  list(const list&) = delete;
  list& operator=(const list&) = delete;
  ~list() = default;

  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return head_.next_node == &head_; }
  [[nodiscard]] UCXX_TRIVIAL Node& front() const noexcept { return static_cast<Node&>(*head_.next_node); }
  [[nodiscard]] UCXX_TRIVIAL Node& back() const noexcept { return static_cast<Node&>(*head_.prev_node); }
  [[nodiscard]] UCXX_TRIVIAL iterator begin() noexcept {
    return {{head_.next_node, head_.next_node->next_node}};
  }
  /// For a node that is in a list.
  [[nodiscard]] static iterator from(Node& node) noexcept { return {{&node, node.next_node}}; }
  [[nodiscard]] UCXX_TRIVIAL const list_node* end() const noexcept { return &head_; }

  UCXX_TRIVIAL void push_back(Node& node) noexcept { node.link_before(head_); }
  UCXX_TRIVIAL void push_front(Node& node) noexcept { node.link_before(*head_.next_node); }
  UCXX_TRIVIAL Node& pop_front() noexcept {
    Node& node = front();
    node.unlink();
    return node;
  }

 private:
  list_node head_;
};

}  // namespace ucxx::impl

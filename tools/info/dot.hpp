// A contest as a Graphviz graph: a chain of ranges, each joined to the cost lines of the protocol that wins
// it.
#pragma once

#include <string>

#include "contest.hpp"

namespace ucxx::info {

inline std::string line_text(const impl::piece& piece) {
  std::string words = range_text(piece.first, piece.last) + ": " + tools::time_text(piece.time.constant);
  return piece.time.per_byte == 0 ? words : words + impl::text(" + %.3g ps/byte", piece.time.per_byte * 1e12);
}

inline std::string as_dot(const contest& shown) {
  using impl::text;
  std::string out = text("digraph costs {\n  label=\"%s\"; labelloc=t; rankdir=LR; fontname=Helvetica;\n",
                         shown.title.c_str());
  out += "  node [shape=box, fontname=Helvetica]; edge [fontname=Helvetica];\n";
  std::string bids;
  for (std::size_t index = 0; index < shown.bids.size(); ++index) {
    const contest::bid& each = shown.bids[index];
    std::string label = each.name + "\\n";
    for (const impl::piece& piece : each.pieces) label += line_text(piece) + "\\l";
    out += text("  bid%zu [label=\"%s\", color=\"%s\", style=%s];\n", index, label.c_str(), colour_of(index),
                each.wins ? "bold" : "dashed");
    bids += text(" bid%zu;", index);
  }
  std::string ranges;
  for (std::size_t index = 0; index < shown.ranges.size(); ++index) {
    const contest::range& each = shown.ranges[index];
    out += text("  range%zu [label=\"%s bytes\", style=rounded];\n", index,
                range_text(each.first, each.last).c_str());
    out += text("  range%zu -> bid%zu [color=\"%s\"];\n", index, each.winner, colour_of(each.winner));
    if (index != 0) out += text("  range%zu -> range%zu;\n", index - 1, index);
    ranges += text(" range%zu;", index);
  }
  return out + "  {rank=same;" + ranges + "}\n  {rank=same;" + bids + "}\n}\n";
}

}  // namespace ucxx::info

# Turns a header's plain comments into Doxygen's, line for line.

function escaped(text) {
  gsub(/[\\@<>&#%]/, "\\\\&", text)
  return text
}

/NOLINT|^ *\/\/ ----|^}.*\/\/ (namespace|extern)|^#/ { sub(/\/\/.*/, ""); print; next }

match($0, /(^| )\/\/( |$)/) {
  code = substr($0, 1, RSTART - 1)
  marker = NR == 1 ? "/// \\file " FILENAME " " : code ~ /[^ ]/ ? " ///< " : "/// "
  print code marker escaped(substr($0, RSTART + RLENGTH))
  next
}

{ print }

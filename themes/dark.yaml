# The default.
dark: true
colors:
  background: "#121418"
  surface: "#1d1f25"
  cursor: "#30343f"
  border: "#3a4357"
  muted: "#8490a8"
  text: "#d5dbe8"
  accent: "#7aa9f7"
  running: "#5fd7a0"
  queued: "#9aa7c4"
  held: "#e8bf6a"
  succeeded: "#6fb7d9"
  failed: "#f7768e"
  warning: "#ff9e64"
series: ["#7aa9f7", "#5fd7a0", "#e8bf6a", "#c39bf5", "#5ccfe6", "#f29668"]
heat: ["#3f8fb5", "#5fd7a0", "#f0d26a"]

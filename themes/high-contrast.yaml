# Pure colours on black.
dark: true
colors:
  background: "#000000"
  surface: "#1c1c1c"
  cursor: "#00308f"
  border: "#b0b0b0"
  muted: "#d7d7d7"
  text: "#ffffff"
  accent: "#00ffff"
  running: "#00ff5f"
  queued: "#ffffff"
  held: "#ffff00"
  succeeded: "#87d7ff"
  failed: "#ff8787"
  warning: "#ffaf00"
series: ["#00ffff", "#00ff5f", "#ffff00", "#ff87ff", "#87afff", "#ffaf00"]
heat: ["#00afff", "#00ff5f", "#ffff00"]

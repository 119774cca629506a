# Saturated, to be read across a room.
dark: true
colors:
  background: "#05070b"
  surface: "#17191e"
  cursor: "#343944"
  border: "#3b4763"
  muted: "#9fadc9"
  text: "#ffffff"
  accent: "#66b3ff"
  running: "#2bf59b"
  queued: "#c2cdea"
  held: "#ffd23f"
  succeeded: "#4cc9ff"
  failed: "#ff4d6d"
  warning: "#ff9f40"
series: ["#66b3ff", "#2bf59b", "#ffd23f", "#d19bff", "#4ce6f0", "#ff9f40"]
heat: ["#2f8fd0", "#2bf59b", "#ffe45c"]

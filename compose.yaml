# Untried: no container engine has run this yet. See docs/install.md.

services:
  corelane:
    build: .
    restart: unless-stopped
    environment:
      CORELANE_DEFAULT_PASS: ${CORELANE_DEFAULT_PASS:?choose a password for the user admin}
    ports:
      - "1883:1883"
      - "5672:5672"
      - "15675:15675"
      # The console is plain HTTP, so it stays on this machine.
      - "127.0.0.1:15672:15672"
    volumes:
      - data:/var/lib/corelane
    ulimits:
      nofile: 524288
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:

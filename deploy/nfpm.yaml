# The .deb and .rpm. dist.mk sets the variables, and runs nfpm from the repository's root.
name: pcsm
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: database
maintainer: The pcsm authors
description: Keeps one MongoDB cluster an exact copy of another, in short scheduled runs.
contents:
  - src: dist/pcsm-linux-${PACKAGE_ARCH}
    dst: /usr/bin/pcsm
    expand: true
    file_info: {mode: 0755}
  - src: deploy/systemd/pcsm.service
    dst: /usr/lib/systemd/system/pcsm.service
    file_info: {mode: 0644}
  - src: deploy/systemd/pcsm.timer
    dst: /usr/lib/systemd/system/pcsm.timer
    file_info: {mode: 0644}
  - src: deploy/systemd/pcsm.env
    dst: /etc/pcsm/pcsm.env
    type: config|noreplace
    file_info: {mode: 0600}
  - src: deploy/prometheus/alerts.yml
    dst: /usr/share/pcsm/alerts.yml
  - src: deploy/grafana/dashboard.json
    dst: /usr/share/pcsm/dashboard.json
  - src: docs/*.md
    dst: /usr/share/doc/pcsm/
  - src: dist/NOTICES
    dst: /usr/share/doc/pcsm/NOTICES
  - src: dist/share/pcsm.1.gz
    dst: /usr/share/man/man1/pcsm.1.gz
  - src: dist/share/pcsm.bash
    dst: /usr/share/bash-completion/completions/pcsm
  - src: dist/share/pcsm.fish
    dst: /usr/share/fish/vendor_completions.d/pcsm.fish
  - src: dist/share/pcsm.zsh
    dst: /usr/share/pcsm/completion.zsh

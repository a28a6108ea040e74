package shell

import (
	"slices"
	"strings"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

const whyDownload = "would run what was downloaded; save it, read it, and run it in a command of its own"

var (
	banSystem    = rule.Ban{Rule: rule.System, Why: "changes the whole system; work within the working directory"}
	banPrivilege = rule.Ban{Rule: rule.Privilege, Why: "changes users or privileges; run as the current user"}
	banHalt      = rule.Ban{Rule: rule.Halt, Why: "stops or restarts the machine"}
	banKillAll   = rule.Ban{Rule: rule.KillAll, Why: "signals processes that the command did not start; name the process"}
	banDetach    = rule.Ban{Rule: rule.Detach, Why: "leaves a process or a job behind after the run; run it in the foreground"}
	banCode      = rule.Ban{Rule: rule.ComputedCode, Why: "runs code that cannot be seen; write the command out"}
)

// banned lists the commands that Standard refuses, but for their queries.
var banned = rule.Bans(map[rule.Ban]string{
	banSystem: `mkfs mke2fs mkswap mkdosfs mkntfs newfs fsck e2fsck tune2fs resize2fs xfs_repair debugfs badblocks fdisk sfdisk cfdisk gdisk
		sgdisk parted wipefs blkdiscard hdparm mdadm dmsetup cryptsetup losetup lvremove vgremove pvremove lvcreate vgcreate pvcreate lvreduce
		lvresize zpool zfs diskutil mount umount swapon swapoff pivot_root switch_root insmod rmmod modprobe sysctl iptables ip6tables
		iptables-restore nft ufw firewall-cmd setenforce grub-install update-grub efibootmgr hwclock timedatectl hostnamectl loginctl
		systemctl service rc-service launchctl update-alternatives ifdown`,
	banPrivilege: `sudo sudoedit su doas pkexec run0 runuser setpriv gosu su-exec sg newgrp chroot nsenter unshare capsh setcap passwd chpasswd
		gpasswd useradd userdel usermod adduser deluser groupadd groupdel groupmod addgroup delgroup chsh chage visudo vipw`,
	banHalt:    "shutdown reboot halt poweroff init telinit kexec",
	banKillAll: "killall5",
	banDetach:  "nohup setsid disown daemon daemonize start-stop-daemon systemd-run at batch crontab",
	banCode:    "fc",
})

// queries lists the uses of banned commands that only read: the first operand
// if the entry has any, or else one of the flags. "." is a use with no words.
var queries = map[string]string{
	"systemctl": ". status show cat list-* is-* --version --failed", "timedatectl": ". status show list-*", "hostnamectl": ". status",
	"loginctl": ". list-* show-*", "launchctl": "list print", "ufw": "status", "nft": "list", "zfs": "list get", "zpool": "list status",
	"diskutil": "list info", "mount": ". -l", "swapon": ". -s --show", "losetup": ". -a -l", "crontab": "-l", "at": "-l",
	"fdisk": "-l --list", "sfdisk": "-l --list", "parted": "-l --list", "iptables": "-L -S --list", "ip6tables": "-L -S --list",
	"update-alternatives": "--list --display --query", "firewall-cmd": "--state --list-all",
}

// bannedUses lists the operands that make a command change the system.
var bannedUses = map[string]string{
	"apt": "remove purge autoremove", "apt-get": "remove purge autoremove", "yum": "remove erase", "dnf": "remove erase", "apk": "del",
	"ip": "add del delete set flush change replace", "ifconfig": "up down", "route": "add del delete flush",
}

var downloaders = rule.Set("curl wget wget2 fetch aria2c http https xh nc ncat netcat socat lynx")

func (c *checker) ban(a arg, b rule.Ban) { c.refuse(a, b.Rule, b.Why) }

func (c *checker) denyList(v *invocation) {
	name := v.name
	if strings.HasPrefix(name, "mkfs.") || strings.HasPrefix(name, "fsck.") {
		name = name[:4]
	}
	if b, ok := banned[name]; ok && !isQuery(v) {
		c.ban(v.args[0], b)
	}
	if uses, ok := bannedUses[name]; ok && slices.ContainsFunc(v.args[1:], func(a arg) bool { return listed(uses, a.text) }) {
		c.ban(v.args[0], banSystem)
	}
}

func isQuery(v *invocation) bool {
	p := options{}.parse(v.args)
	switch v.name {
	case "sysctl":
		return !p.has("-w -p -f --write --load --system") && !slices.ContainsFunc(p.operands, func(a arg) bool { return strings.ContainsAny(a.text, "="+unknown) })
	case "service":
		return p.has("--status-all") || len(p.operands) == 2 && p.operands[1].text == "status"
	}
	list := queries[v.name]
	if len(v.args) == 1 {
		return listed(list, ".")
	}
	return len(p.operands) > 0 && p.operands[0].text != "." && listed(list, p.operands[0].text) ||
		slices.ContainsFunc(p.flags, func(f flag) bool { return listed(list, f.name) }) && (len(p.operands) == 0 || v.name != "mount")
}

func init() {
	handle("kill", (*checker).kill)
	handle("pkill killall", (*checker).killByName)
	handle("tmux screen", (*checker).multiplexer)
	handle("docker podman", (*checker).container)
	handle("nc ncat netcat socat", func(c *checker, v *invocation) {
		for _, a := range v.args[1:] {
			if listed("-e -c --exec --sh-exec exec:* system:*", strings.ToLower(a.text)) && a.text != "-C" {
				c.refuse(a, rule.DownloadExec, "connects a program to the network, which then decides what it runs")
			}
		}
	})
	handle("date", func(c *checker, v *invocation) {
		if f, ok := (options{short: "dfrs", attached: "I", long: "date file reference"}).parse(v.args).find("-s --set"); ok {
			c.ban(f.word, banSystem)
		}
	})
	handle("hostname", func(c *checker, v *invocation) {
		if len(options{}.parse(v.args).operands) > 0 {
			c.ban(v.args[0], banSystem)
		}
	})
}

func (c *checker) kill(v *invocation) {
	args := v.args[1:]
	if len(args) > 1 && strings.HasPrefix(args[0].text, "-") {
		switch args[0].text {
		case "-l", "-L", "-0":
			return
		case "-s", "-n", "--signal":
			args = args[1:]
		}
		args = args[1:]
	}
	for _, pid := range args {
		if n := strings.TrimLeft(strings.TrimPrefix(pid.text, "-"), "0"); n == "1" || n == everyProcess {
			c.ban(pid, banKillAll)
		}
	}
}

func (c *checker) killByName(v *invocation) {
	p := options{short: "uUgGPt", long: "user euid uid signal parent"}.parse(v.args)
	if len(p.operands) == 0 && p.has("-u -U --user --euid --uid") || p.has("-v --inverse") && v.name == "pkill" || len(p.operands) == 0 && v.name == "killall" && !p.has("-l -V --version") {
		c.ban(v.args[0], banKillAll)
	}
	for _, a := range p.operands {
		if strings.Trim(a.text, ".*^$+") == "" || listed("init systemd sshd", a.text) {
			c.ban(a, banKillAll)
		}
	}
}

func (c *checker) multiplexer(v *invocation) {
	p := options{short: "SLfstnc"}.parse(v.args)
	if v.name == "screen" && p.has("-m") || v.name == "tmux" && len(p.operands) > 0 && listed("new new-* neww split* send send-keys run run-shell", p.operands[0].text) {
		c.ban(v.args[0], banDetach)
	}
}

// container refuses the flags that hand a container the host.
func (c *checker) container(v *invocation) {
	for _, a := range v.args[1:] {
		if a.text == "--privileged" || a.text == "--pid=host" || strings.HasPrefix(strings.TrimPrefix(a.text, "--volume="), "/:/") {
			c.ban(a, banPrivilege)
		}
	}
}

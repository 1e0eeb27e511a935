package main

import (
	"fmt"
	"html"
	"strings"
	"time"
)

func (t timing) duration() string {
	switch {
	case t.wall < 100*time.Millisecond:
		return fmt.Sprintf("%.1f ms", t.wall.Seconds()*1000)
	case t.wall < time.Second:
		return fmt.Sprintf("%d ms", t.wall.Milliseconds())
	}
	return fmt.Sprintf("%.2f s", t.wall.Seconds())
}

func (t timing) megabytes() string { return fmt.Sprintf("%.0f MB", float64(t.memory)/1e6) }

// tables returns the table of forge beside its peers, and that of its growth, where they have rows.
func tables(results []result) string {
	var peers, growth []result
	for _, r := range results {
		if r.growth {
			growth = append(growth, r)
		} else {
			peers = append(peers, r)
		}
	}
	var found []string
	if len(peers) > 0 {
		found = append(found, table(peers))
	}
	if len(growth) > 0 {
		found = append(found, growthTable(growth))
	}
	return strings.Join(found, "\n")
}

func growthTable(results []result) string {
	var b strings.Builder
	b.WriteString("| work | size | time at a tenth | time | ratio | memory at a tenth | memory | ratio |\n|---|--:|--:|--:|--:|--:|--:|--:|\n")
	for _, r := range results {
		small, large := r.timings[0], r.timings[1]
		fmt.Fprintf(&b, "| %s | %s | %s | %s | %.1fx | %s | %s | %.1fx |\n", r.work, large.name,
			small.duration(), large.duration(), large.wall.Seconds()/small.wall.Seconds(),
			small.megabytes(), large.megabytes(), float64(large.memory)/float64(small.memory))
	}
	return b.String()
}

// table gives each contender a line. Its ratio is its time over forge's, so above 1 forge is faster.
func table(results []result) string {
	var b strings.Builder
	b.WriteString("| work | tool | median | against forge | peak memory |\n|---|---|--:|--:|--:|\n")
	for _, r := range results {
		for i, t := range r.timings {
			work, ratio := r.work, ""
			if i > 0 {
				work, ratio = "", fmt.Sprintf("%.2fx", t.wall.Seconds()/r.timings[0].wall.Seconds())
			}
			if t.missing {
				fmt.Fprintf(&b, "| %s | %s | not installed | | |\n", work, t.name)
				continue
			}
			fmt.Fprintf(&b, "| %s | %s | %s | %s | %s |\n", work, t.name, t.duration(), ratio, t.megabytes())
		}
	}
	return b.String()
}

// chart draws a group of bars for each row that has a peer, scaled to the row's slowest contender.
func chart(results []result) string {
	const width, labels, longest, line = 760, 270, 410, 18
	var b strings.Builder
	y := 0
	for _, r := range results {
		var slowest time.Duration
		var bars []timing
		for _, t := range r.timings {
			if !t.missing {
				slowest, bars = max(slowest, t.wall), append(bars, t)
			}
		}
		if len(bars) < 2 || r.growth {
			continue
		}
		y += line + 8
		fmt.Fprintf(&b, `<text x="10" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(r.work))
		color := "#d9480f"
		for _, t := range bars {
			y += line
			length := max(1, int(longest*t.wall/slowest))
			fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labels-8, y, html.EscapeString(t.name))
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%d" height="13" fill="%s"/>`, labels, y-11, length, color)
			fmt.Fprintf(&b, `<text x="%d" y="%d">%s</text>`+"\n", labels+length+6, y, t.duration())
			color = "#adb5bd"
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, width, y+line, &b)
}

# Picks the figures for a summary out of the GPU bundle's logs, as Markdown.

FILENAME ~ /templates.log$/ && sub(/^mxcast: /, "") && /modules/ { notes = notes "- " $0 ".\n" }
FILENAME ~ /verify.log$/ && /^(Passed|FAILED):/ { notes = notes "- `mxcast verify`: " $0 "\n" }
FILENAME ~ /pytorch.log$/ && /^=.* passed/ { gsub(/^=+ | =+$/, ""); notes = notes "- `mxcast.torch`: " $0 ".\n" }
FILENAME ~ /serving.log$/ && /tokens:/ { notes = notes "- Speed over PyTorch in bf16, " $0 ".\n" }
/^NOT TESTED/ { notes = notes "- " $0 ".\n" }

# scheme, rows, microseconds, rate, and then "RATIO of cuBLAS"
FILENAME ~ /matmul.log$/ && $NF == "cuBLAS" { products = products "| `" $1 "` | " $2 " | " $3 " | " $5 " |\n" }

# operation, scheme or format, type, GB/s, the copy's GB/s, and their ratio
FILENAME ~ /convert.log$/ && $3 == "bf16" {
    if (!($1 in lowest)) operations[++count] = $1
    if (!($1 in lowest) || $6 < lowest[$1]) { lowest[$1] = $6; slowest[$1] = $2 }
    if ($6 > highest[$1]) highest[$1] = $6
    copy = $5
}

END {
    if (notes) printf "\n%s", notes
    if (products) {
        print "\n| Weights | Rows of x | Microseconds for a layer of Llama-3-8B | Speed over cuBLAS in bf16 |\n| --- | --- | --- | --- |"
        printf "%s", products
    }
    if (count) {
        printf "\nFrom or to bf16, as a share of a copy's bandwidth, which was %.0f GB/s:\n", copy
        print "\n| Operation | Highest | Lowest | Lowest in |\n| --- | --- | --- | --- |"
        for (at = 1; at <= count; at++) {
            name = operations[at]
            print "| `" name "` | " highest[name] " | " lowest[name] " | `" slowest[name] "` |"
        }
    }
}

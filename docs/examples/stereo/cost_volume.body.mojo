        def element[width: Int](index: Coord) {var} -> SIMD[y.dtype, width]:
            var at = coord_to_index_list(index)
            var n = at[0]
            var d = at[1]
            var i = at[2]
            var j = at[3]
            var total = Float32(0)
            if j >= d:
                for c in range(left.dim_size(1)):
                    total += left[n, c, i, j] * right[n, c, i, j - d]
            return total / Float32(left.dim_size(1))

        foreach[target=target, simd_width=1](element, y, ctx)

        def splat(at: IndexList[4]) {var}:
            var n, c, i, j = at[0], at[1], at[2], at[3]
            var u = Float32(j) + gain * flow[n, 0, i, j]
            var v = Float32(i) + gain * flow[n, 1, i, j]
            for row in range(max(Int(floor(v)), 0), min(Int(floor(v)) + 2, y.dim_size(2))):
                for col in range(max(Int(floor(u)), 0), min(Int(floor(u)) + 2, y.dim_size(3))):
                    var share = (1 - abs(u - Float32(col))) * (1 - abs(v - Float32(row)))
                    add_at(y, {n, c, row, col}, share * x[at])

        scatter[target=target](splat, y, x.shape(), ctx)

// The keys of a product's `arithmetic`: their values, what each costs, and what it sets (docs/products.md).
#pragma once

#include "properties/declared_key.hpp"
#include "properties/declared_pair.hpp"
#include "properties/products/arithmetic.hpp"

namespace quantcheck {

struct ProductKey : DeclaredKey {
  // With the value's place among those of the key, or with the number.
  void (*apply)(Arithmetic& arithmetic, Index value);
  // For a key that takes numbers. Throws an InputError.
  Index (*read_number)(const DeclaredPair& pair) = nullptr;
};

using ProductKeys = std::vector<ProductKey>;

// Applies a key whose values are in the order of that member's enumeration.
template <auto kMember>
void set_choice(Arithmetic& arithmetic, Index value) {
  auto& member = arithmetic.*kMember;
  member = static_cast<std::remove_reference_t<decltype(member)>>(value);
}

const ProductKeys& common_product_keys();
const ProductKeys& narrow_product_keys();  // Of a product whose activations may be quantized too.
const ProductKeys& rotated_product_keys();

// Throws an InputError that names a bad pair.
void apply_declaration(const ProductKeys& keys, const std::string& declaration, Arithmetic& arithmetic);

// As a contract lists them. `left_out` has the keys, and the key=value pairs, that change nothing on its weights.
DeclaredKeys keys_without(const ProductKeys& keys, const std::vector<std::string>& left_out = {});

}  // namespace quantcheck

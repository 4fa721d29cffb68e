# The six rules of `voucher` in checkrein.yaml, in the same order. The first that fails is the answer.
package voucher

args := input.arguments

own_account if args.customer_id == input.subject

known_currency if args.currency in {"USD", "EUR", "GBP"}

known_reason if args.reason in {"damaged", "late", "missing"}

shop_order if startswith(args.order_id, "order-")

few_items if {
	count(args.quantities) <= 5
	every quantity in args.quantities { quantity <= 10 }
}

voucher_limit if args.amount_minor <= 5000

denied(rule) := {"status": "denied", "rule": rule}

decision := denied("own-account") if not own_account

else := denied("known-currency") if not known_currency

else := denied("known-reason") if not known_reason

else := denied("shop-order") if not shop_order

else := denied("few-items") if not few_items

else := denied("voucher-limit") if not voucher_limit

else := {"status": "allowed"}
